"""Matrix multiplication."""

from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.matmul import multiply
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()


@OPERATIONS.register("tl.tileop.gemm")
def _gemm(core: Core, call: ir.Call) -> None:
    tiles = [core.tile(region) for region in call.args[:3]]
    left, right, result = (tile.window().get().reshape(tile.extents[-2:]) for tile in tiles)
    transpose_left, transpose_right, clear = (core.integer(call.args[index]) for index in (3, 4, 9))
    multiply(left.T if transpose_left else left, right.T if transpose_right else right, result, bool(clear))
