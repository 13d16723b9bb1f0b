"""Matrix multiplication on the cube core."""

import numpy as np
import torch

from npuq_emulator.adapter.operations.table import operation
from npuq_emulator.adapter.tiles import Tile
from npuq_emulator.interpreter.dtypes import Array, is_float, widen
from npuq_emulator.interpreter.faults import Unsupported


def _operand(tile: Tile, rows: int, columns: int, transposed: bool) -> Array:
    if transposed:
        rows, columns = columns, rows
    if rows != tile.shape[-2] and not tile.is_pto:
        # The fractal layout depends on the height, so the chip would find other elements than these rows.
        raise Unsupported(f"a matrix product over {rows} of the {tile.shape[-2]} rows of {tile.name}")
    values = tile.matrix(rows, columns)
    # Integer products are exact in float64, which has a fast matmul.
    values = widen(values) if is_float(values.dtype) else values.astype(np.float64)
    return values.T if transposed else values


@operation("gemm_v0")
@operation("mma")
def _multiply(a: Tile, b: Tile, c: Tile, transpose_a: bool, transpose_b: bool, init: bool) -> None:
    m, n = c.extents[-2:]
    k = a.extents[-2 if transpose_a else -1]
    left, right = _operand(a, m, k, transpose_a), _operand(b, k, n, transpose_b)
    total = c.matrix(m, n)
    if total.dtype == np.float32:
        torch.from_numpy(total).addmm_(torch.from_numpy(left), torch.from_numpy(right), beta=0 if init else 1)
    elif total.dtype == np.int32:
        product = (torch.from_numpy(left) @ torch.from_numpy(right)).numpy().astype(np.int64)
        total[...] = product if init else total + product
    else:
        raise Unsupported(f"a matrix product into {total.dtype}; L0C accumulates in float32 or int32")
