"""Matrix multiplication on the cube core."""

import numpy as np

from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.operations.table import operation
from npuq_emulator.a2.operations.transfers import route_name
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.matmul import multiply
from npuq_emulator.interpreter.product_loop import Load, Product


def _operand(tile: Tile, rows: int, columns: int, transposed: bool) -> Array:
    if transposed:
        rows, columns = columns, rows
    if rows != tile.shape[-2] and not tile.is_pto:
        # The fractal layout depends on the height, so the chip would find other elements than these rows.
        raise Unsupported(f"a matrix product over {rows} of the {tile.shape[-2]} rows of {tile.name}")
    values = tile.matrix(rows, columns)
    return values.T if transposed else values


def _total(tile: Tile) -> Array:
    if tile.dtype not in (np.float32, np.int32):
        raise Unsupported(f"a matrix product into {tile.dtype}; L0C accumulates in float32 or int32")
    return tile.matrix(*tile.extents[-2:])


@operation("gemm_v0")
@operation("mma")
def _multiply(a: Tile, b: Tile, c: Tile, transpose_a: bool, transpose_b: bool, init: bool) -> None:
    m, n = c.extents[-2:]
    k = a.extents[-2 if transpose_a else -1]
    multiply(_operand(a, m, k, transpose_a), _operand(b, k, n, transpose_b), _total(c), bool(init))


def classify(call: ir.Call) -> Load | Product | None:
    if call.name == PREFIX + route_name("copy", Memory.GLOBAL, Memory.L1):
        return Load(*call.args[:2])
    is_plain = call.name == f"{PREFIX}gemm_v0" and call.args[2].buffer.dtype in ("float32", "int32")
    return Product(*call.args) if is_plain else None
