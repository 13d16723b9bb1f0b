"""A GEMM's inner loop as one product.

A loop that only loads whole tiles and multiplies them, moving on along K, equals products of long strips of global
memory. That is several times quicker than its steps, and sums in the same order as torch's. Any other runs as written.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npuq_emulator.interpreter import ir, lanes, statements
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.matmul import multiply, transposed
from npuq_emulator.interpreter.memory import Tile, Window
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

_NAME = "npuq.product_loop"


class Load(NamedTuple):
    source: ir.Region
    tile: ir.Region


class Product(NamedTuple):
    left: ir.Region
    right: ir.Region
    total: ir.Region
    transpose_left: ir.Expr
    transpose_right: ir.Expr
    clear: ir.Expr


class Barrier:
    pass


Classify = Callable[[ir.Call], Load | Product | Barrier | None]
"""A dialect's reading of a call, if it is a plain one of these. A load is from global memory."""


@dataclass(frozen=True)
class _Fused:
    loop: ir.For
    steps: tuple[ir.Stmt, ...]
    sources: dict[ir.Buffer, ir.Region]
    """Where each tile is loaded from."""
    products: list[Product]
    keeps_tiles: bool
    """The rest of the kernel uses the tiles too, so the last step's must stay in L1."""


class _Planned(NamedTuple):
    strips: list[Window]
    downwards: tuple[bool, bool]
    """For each strip, whether K runs down its rows."""
    total: Array
    clear: bool


def fuse(program: ir.Stmt, classify: Classify) -> ir.Stmt:
    """The program, with each such loop wrapped in a call."""
    uses = Counter(buffer.owner for buffer in ir.buffers(program))

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.For) and (fused := _recognise(stmt, classify, uses)):
            return ir.Evaluate(stmt.location, ir.Call("void", _NAME, (stmt, fused)))
        return ir.rebuilt(stmt, visit)

    return visit(program)


def _recognise(loop: ir.For, classify: Classify, uses: Counter[ir.Buffer]) -> _Fused | None:
    steps = loop.body.body if isinstance(loop.body, ir.Seq) else ()
    sources: dict[ir.Buffer, ir.Region] = {}
    products: list[Product] = []
    for stmt in steps:
        match classify(stmt.call) if isinstance(stmt, ir.Evaluate) else stmt:
            case Load(source, tile) if _is_whole(tile) and tile.buffer not in sources:
                sources[tile.buffer] = source
            case Product(left, right) as product if all(e.buffer in sources and _is_whole(e) for e in (left, right)):
                products.append(product)
            case ir.Bind() | Barrier():
                pass
            case _:
                return None
    totals = {product.total.buffer.owner for product in products}
    operands = {each.buffer for product in products for each in (product.left, product.right)}
    reads_elements = any(isinstance(node, ir.Load) for node in ir.walk(loop.body))
    if not products or reads_elements or len(totals) < len(products) or operands != sources.keys():
        return None
    here = Counter(ir.buffers(loop))
    return _Fused(loop, steps, sources, products, any(uses[tile] > here[tile] for tile in sources))


def _is_whole(region: ir.Region) -> bool:
    shape = ir.constants(region.buffer.shape)
    return region.buffer.base is None and ir.constants(region.starts + region.extents) == [0, 0, *(shape or [])]


@OPERATIONS.register(_NAME, lanewise=True, repeatable=False, blockwise=True)
def _run(core: Core, call: ir.Call) -> Steps:
    loop, fused = call.args
    start, count = (core.by_block(core.eval(each)) for each in (loop.start, loop.extent))
    is_plain = (
        core.mask is None
        and not (core.recorder or core.watch)
        and type(start) is type(count) is int
        and count > 1
        and core.integer(loop.step) == 1
    )
    if not (is_plain and (products := _plan(core, fused, start, count))):
        yield from statements.run(core, loop)
        return
    # The first step and the last show every hazard, in a step and from one step to the next.
    if core.pipes.is_checked:
        yield from _step_without_effect(core, loop, start, products)
    core.location = loop.location
    core.pipes.issue("MTE2")
    for product in products:
        totals = product.total if core.shape else [product.total]
        for left, right, total in zip(*(_of_each_block(core, strip) for strip in product.strips), totals, strict=True):
            multiply(
                transposed(left, product.downwards[0]),
                transposed(right, not product.downwards[1]),
                total,
                product.clear,
            )
    if core.pipes.is_checked or fused.keeps_tiles:
        yield from _step_without_effect(core, loop, start + count - 1, products)


def _of_each_block(core: Core, strip: Window) -> Iterable[Array]:
    """Strips are long, so those of a tensor that nothing writes are not gathered into one array."""
    if strip.is_gathered and not strip.view.buffer.owner.is_written:
        return (Window(strip.view, offset, strip.extents, strip.strides).get() for offset in strip.offset.tolist())
    values = core.read(strip)
    return values if strip.is_gathered else [values] * core.block.count


def _step_without_effect(core: Core, loop: ir.For, counter: int, products: list[_Planned]) -> Steps:
    totals = [product.total.copy() for product in products]
    core.env[loop.var] = counter
    yield from statements.run(core, loop.body)
    for product, total in zip(products, totals, strict=True):
        product.total[...] = total


def _plan(core: Core, fused: _Fused, start: int, count: int) -> list[_Planned]:
    """Evaluates the loop's indices for all steps at once. Empty unless they are those of whole products."""
    core.env[fused.loop.var] = Affine(start, {len(core.axes): (1, count)})
    planned = []
    try:
        for stmt in fused.steps:
            if isinstance(stmt, ir.Bind):
                core.env[stmt.var] = core.eval(stmt.value)
        for product in fused.products:
            downwards = bool(core.integer(product.transpose_left)), not core.integer(product.transpose_right)
            tiles = product.left.buffer, product.right.buffer
            strips = [_strip(core, fused.sources[t], t, count, down) for t, down in zip(tiles, downwards, strict=True)]
            clears = _by_step(core, product.clear, count)
            if None in strips or clears[1:].any():
                return []
            total = core.tile(product.total).window()
            totals = total.in_each_copy(len(total.shape)).get().reshape(core.shape + total.shape[-2:])
            planned.append(_Planned(strips, downwards, totals, bool(lanes.uniform(clears[0]))))
    except Fault:
        return []
    return planned


def _by_step(core: Core, expr: ir.Expr, count: int) -> Array:
    return np.broadcast_to(lanes.wide(core.eval(expr)), (count, *core.shape))


def _strip(core: Core, source: ir.Region, tile: ir.Buffer, count: int, downwards: bool) -> Any:
    """All that the loop reads into a tile, if each step takes up along K where the last left off."""
    starts = [_by_step(core, each, count) for each in source.starts]
    extents = [1] * (len(starts) - len(source.extents)) + [core.integer(each) for each in source.extents]
    axes = [axis for axis, extent in enumerate(extents) if extent != 1]
    is_matrix = [extents[axis] for axis in axes] == ir.constants(tile.shape) and extents[-1] != 1
    if not is_matrix or source.buffer.dtype != tile.dtype:
        return None
    moving = axes[0 if downwards else 1]
    for axis, start in enumerate(starts):
        if (start[1:] - start[:-1] != (extents[axis] if axis == moving else 0)).any():
            return None
    extents[moving] *= count
    strip = Tile(core.view(source.buffer), tuple(core.by_block(each[0]) for each in starts), tuple(extents)).window()
    return Window.at(
        strip.view, strip.offset, *(tuple(each[axis] for axis in axes) for each in (extents, strip.strides))
    )
