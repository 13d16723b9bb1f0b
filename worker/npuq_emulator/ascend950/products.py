"""A GEMM's inner loop as one product.

A loop that only loads two tiles and multiplies them, moving on along K, equals one product of two long strips of global
memory. That is several times quicker than its steps. Where the loop reads anything else, it runs as written.
"""

from collections import Counter
from typing import Any

import numpy as np

from npuq_emulator.ascend950.copies import COPIES, HINTS
from npuq_emulator.ascend950.cube import matrix
from npuq_emulator.interpreter import ir, lanes, statements
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.matmul import multiply
from npuq_emulator.interpreter.memory import Tile, Window
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

_NAME = "npuq.product_loop"


def fused(program: ir.Stmt) -> ir.Stmt:
    """The program, with each such loop wrapped in a call."""
    everywhere = _count_tile_uses(program)

    def fuse(stmt: ir.Stmt) -> ir.Stmt:
        if not (isinstance(stmt, ir.For) and _is_product_loop(stmt)):
            return ir.rebuilt(stmt, fuse)
        used_elsewhere = any(everywhere[tile] > count for tile, count in _count_tile_uses(stmt).items())
        return ir.Evaluate(stmt.location, ir.Call("void", _NAME, (stmt, ir.Const("bool", used_elsewhere))))

    return fuse(program)


def _count_tile_uses(stmt: ir.Stmt) -> Counter[ir.Buffer]:
    """All but the accumulators, which a product writes in any case."""
    return Counter(each.owner for each in ir.buffers(stmt) if not each.scope.startswith(("global", "shared.l0c")))


def _is_product_loop(loop: ir.For) -> bool:
    match loop.body:
        case ir.Seq(body=[*bindings, ir.Evaluate(call=first), ir.Evaluate(call=second), ir.Evaluate(call=gemm)]):
            pass
        case _:
            return False
    if gemm.name != "tl.tileop.gemm" or not all(isinstance(each, ir.Bind) for each in bindings):
        return False
    if not all(copy.name in COPIES and copy.annotations.keys() <= HINTS for copy in (first, second)):
        return False
    loaded, operands = [copy.args[1] for copy in (first, second)], gemm.args[:2]
    return (
        not any(isinstance(node, ir.Load) for node in ir.walk(loop.body))
        and all(copy.args[0].buffer.scope == "global" for copy in (first, second))
        and all(map(_is_whole_matrix, [*loaded, *operands]))
        and loaded[0].buffer is not loaded[1].buffer
        and {each.buffer for each in loaded} == {each.buffer for each in operands}
    )


def _constants(exprs: tuple[ir.Expr, ...]) -> list[Any]:
    return [each.value if isinstance(each, ir.Const) else None for each in exprs]


def _is_whole_matrix(region: ir.Region) -> bool:
    shape = _constants(region.buffer.shape)
    whole = _constants(region.starts) == [0, 0] and _constants(region.extents) == shape
    return whole and None not in shape and region.buffer.base is None


@OPERATIONS.register(_NAME)
def _product_loop(core: Core, call: ir.Call) -> Steps:
    loop, used_elsewhere = call.args
    start, count = core.integer(loop.start), core.integer(loop.extent)
    if not (count > 1 and core.integer(loop.step) == 1 and _multiply_strips(core, loop, start, count)):
        yield from statements.run(core, loop)
    elif used_elsewhere.value:
        # The last step's tiles stay in L1.
        core.env[loop.var] = start + count - 1
        yield from statements.run(core, ir.Seq(loop.location, loop.body.body[:-1]))


def _multiply_strips(core: Core, loop: Any, start: int, count: int) -> bool:
    """Evaluates the loop's indices for all steps at once. Returns whether they are those of one product."""
    *bindings, first, second, gemm = loop.body.body
    sources = {copy.call.args[1].buffer: copy.call.args[0] for copy in (first, second)}
    args = gemm.call.args
    core.env[loop.var] = Affine(start, {0: (1, count)})
    try:
        for binding in bindings:
            core.env[binding.var] = core.eval(binding.value)
        transposed = [bool(core.integer(args[3])), bool(core.integer(args[4]))]
        left = _strip(core, sources[args[0].buffer], args[0].buffer, count, -2 if transposed[0] else -1)
        right = _strip(core, sources[args[1].buffer], args[1].buffer, count, -1 if transposed[1] else -2)
        clears = np.broadcast_to(lanes.wide(core.eval(args[9])), count)
        result = matrix(core, args[2])
    except Fault:
        return False
    if left is None or right is None or clears[1:].any():
        return False
    core.location = gemm.location
    a, b = (core.read(strip).reshape(strip.shape[-2:]) for strip in (left, right))
    multiply(a.T if transposed[0] else a, b.T if transposed[1] else b, result, bool(clears[0]))
    return True


def _strip(core: Core, source: ir.Region, tile: ir.Buffer, count: int, axis: int) -> Window | None:
    """All that the loop reads, if each step takes up on that axis where the last left off."""
    view, starts = core.view(source.buffer), [core.eval(each) for each in source.starts]
    extents = [1] * (len(starts) - len(source.extents)) + [core.integer(each) for each in source.extents]
    if extents != [1] * (len(starts) - 2) + _constants(tile.shape) or source.buffer.dtype != tile.dtype:
        return None
    moving = starts[axis]
    if not isinstance(moving, Affine) or moving.terms != {0: (extents[axis], count)}:
        return None
    starts[axis], extents[axis] = moving.base, extents[axis] * count
    if not all(isinstance(each, int) for each in starts):
        return None
    return Tile(view, tuple(starts), tuple(extents)).window()
