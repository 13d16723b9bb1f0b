"""Matrix multiplication on the cube core."""

from collections import defaultdict
from typing import Any

import numpy as np

from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.operations.table import OPERATIONS, operation
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import ir, lanes, statements
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.matmul import multiply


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


@OPERATIONS.register(f"{PREFIX}product_loop")
def _product_loop(core: Core, call: ir.Call) -> Steps:
    """One product of long strips is quicker than its steps, and sums in the same order as torch's, as on the chip."""
    loop = call.args[0]
    start, count = core.integer(loop.start), core.integer(loop.extent)
    simple = count > 1 and core.integer(loop.step) == 1 and _is_steady(core, loop, start, count)
    if not simple or not (products := _as_strips(core, loop, start, count)):
        yield from statements.run(core, loop)
        return
    for operands in products:
        multiply(*operands)
    # The last step's tiles stay in L1.
    _enter(core, loop, start + count - 1)
    yield from statements.run(core, ir.Seq(loop.location, tuple(_calls(loop, products=False))))


def _calls(loop: Any, *, products: bool) -> list[ir.Evaluate]:
    """The loop's products, or its loads."""
    calls = [each for each in loop.body.body if isinstance(each, ir.Evaluate)]
    return [each for each in calls if (each.call.name == f"{PREFIX}gemm_v0") == products]


def _enter(core: Core, loop: Any, counter: int | Affine) -> None:
    core.env[loop.var] = counter
    for stmt in loop.body.body:
        if isinstance(stmt, ir.Bind):
            core.env[stmt.var] = core.eval(stmt.value)


def _is_steady(core: Core, loop: Any, start: int, count: int) -> bool:
    """Whether each load moves on by the same distance in every step, and no step but the first clears its total."""
    _enter(core, loop, Affine(start, {0: (1, count)}))
    sources = [each.call.args[0] for each in _calls(loop, products=False)]
    clears = [lanes.wide(core.eval(each.call.args[5])) for each in _calls(loop, products=True)]
    return (
        all(isinstance(core.eval(each), int | Affine) for source in sources for each in source.starts)
        and all(isinstance(core.eval(each), int) for source in sources for each in source.extents)
        and not any(np.broadcast_to(each, count)[1:].any() for each in clears)
    )


def _as_strips(core: Core, loop: Any, start: int, count: int) -> list[tuple[Array, Array, Array, bool]]:
    """The operands of each product, or nothing if the steps do not simply move on along K."""
    ends: defaultdict[ir.Buffer, list[Tile]] = defaultdict(list)
    for counter in (start + count - 1, start):
        _enter(core, loop, counter)
        for load in _calls(loop, products=False):
            source, target = load.call.args[:2]
            ends[target.buffer].append(tile := Tile(core, source))
            if not _is_inside(tile, core.view(target.buffer).shape):
                return []
    products = []
    for stmt in _calls(loop, products=True):
        a, b, c, transpose_a, transpose_b, clear = stmt.call.args
        core.location = stmt.location
        left = _strip(ends[a.buffer], count, transpose_a.value)
        right = _strip(ends[b.buffer], count, not transpose_b.value)
        total = _total(Tile(core, c))
        if left is None or right is None or total.shape != (len(left), len(right)):
            return []
        products.append((left, right.T, total, bool(core.eval(clear))))
    return products


def _is_inside(source: Tile, shape: tuple[int, ...]) -> bool:
    return source.clipped() == shape and source.reaches(*shape, source.view.strides[source.axes[0]])


def _strip(ends: list[Tile], count: int, downwards: bool) -> Array | None:
    """All the tiles as one matrix with K along its rows, if each takes up where the one before left off."""
    last, first = ends
    rows, columns = first.clipped()
    step = rows * first.view.strides[first.axes[0]] if downwards else columns
    if last.offset - first.offset != step * (count - 1):
        return None
    return first.read(rows * count, columns).T if downwards else first.read(rows, columns * count)
