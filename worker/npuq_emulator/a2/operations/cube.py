"""Matrix multiplication on the cube core."""

from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.chip import FRACTAL, Memory
from npuq_emulator.a2.operations.table import operation
from npuq_emulator.a2.operations.transfers import route_name
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.matmul import multiply, transposed
from npuq_emulator.interpreter.product_loop import Load, Product, Sync

_FRACTALS_THAT_NEED_NO_BARRIER = 10
"""With fewer in its result, a product can overtake the one before it."""


def _operand(tile: Tile, rows: int, columns: int, is_transposed: bool) -> Array:
    if is_transposed:
        rows, columns = columns, rows
    if rows != tile.shape[-2] and not tile.is_pto:
        # The fractal layout depends on the height, so the chip would find other elements than these rows.
        raise Unsupported(f"a matrix product over {rows} of the {tile.shape[-2]} rows of {tile.name}")
    return transposed(tile.matrix(rows, columns), is_transposed)


def _total(tile: Tile, init: bool) -> Array:
    tile.direction = ir.WRITE if init else ir.READ | ir.WRITE
    return tile.matrix(*tile.extents[-2:])


@operation("gemm_v0", blockwise=True)
def _gemm(
    a: Tile, b: Tile, c: Tile, transpose_a: bool, transpose_b: bool, init: bool, step: int, columns: int = -1
) -> None:
    """The template moves its operands to L0 and multiplies them, with flags of its own on either side."""
    pipes = c.core.pipes
    pipes.order(("MTE2", "MTE1"), ("FIX", "M"))
    pipes.issue("MTE1")
    left, right = _operands(a, b, c, transpose_a, transpose_b)
    pipes.order(("MTE1", "M"))
    pipes.barrier("M")
    pipes.issue("M")
    wanted = slice(None if columns < 0 else columns)
    multiply(c.core, left, right[..., wanted], _total(c, init)[..., wanted], bool(init))
    pipes.order(("M", "MTE1"), ("MTE1", "MTE2"), ("M", "FIX"))


@operation("mma", blockwise=True)
def _mma(a: Tile, b: Tile, c: Tile, transpose_a: bool, transpose_b: bool, init: bool) -> None:
    m, n = c.extents[-2:]
    if -(-m // FRACTAL) * -(-n // FRACTAL) >= _FRACTALS_THAT_NEED_NO_BARRIER:
        c.core.pipes.barrier("M")
    c.core.pipes.issue("M")
    multiply(c.core, *_operands(a, b, c, transpose_a, transpose_b), _total(c, init), bool(init))


def _operands(a: Tile, b: Tile, c: Tile, transpose_a: bool, transpose_b: bool) -> tuple[Array, Array]:
    (m, n), k = c.extents[-2:], a.extents[-2 if transpose_a else -1]
    return _operand(a, m, k, transpose_a), _operand(b, k, n, transpose_b)


def classify(call: ir.Call) -> Load | Product | Sync | None:
    if call.name.removeprefix(PREFIX) in ("pipe_barrier", "set_flag", "wait_flag"):
        return Sync(is_barrier=call.name.endswith("barrier"))
    if call.name == PREFIX + route_name("copy", Memory.GLOBAL, Memory.L1):
        return Load(*call.args[:2])
    return Product(*call.args[:6]) if call.name == f"{PREFIX}gemm_v0" and len(call.args) == 7 else None
