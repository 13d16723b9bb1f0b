"""A GEMM's inner loop as one product.

A loop that only loads whole tiles and multiplies them, moving on along K, equals products of long strips of global
memory. That is several times quicker than its steps, and sums in the same order as torch's. Any other runs as written.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import compress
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


class Sync(NamedTuple):
    is_barrier: bool


Classify = Callable[[ir.Call], Load | Product | Sync | None]
"""A dialect's reading of a call, if it is a plain one of these. A load is from global memory."""


@dataclass(frozen=True)
class _Fused:
    loop: ir.For
    bindings: list[ir.Bind]
    sources: dict[ir.Buffer, ir.Region]
    """Where each tile is loaded from."""
    products: list[Product]
    keeps_tiles: bool
    """The rest of the kernel uses the tiles too, so they must be loaded."""
    has_state: bool
    """It works flags, or the variables that count its tiles' versions."""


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
    loads: dict[ir.Buffer, Load] = {}
    products: list[Product] = []
    bindings: list[ir.Bind] = []
    has_state = False
    for stmt in loop.body.body if isinstance(loop.body, ir.Seq) else ():
        match classify(stmt.call) if isinstance(stmt, ir.Evaluate) else stmt:
            case Load(_, tile) as load if _may_fill(load) and tile.buffer not in loads:
                loads[tile.buffer] = load
            case Product(left, right) as product if all(_is_loaded(each, loads) for each in (left, right)):
                products.append(product)
            case ir.Bind() as binding if not ir.buffers(binding):
                bindings.append(binding)
            case Sync(is_barrier=True):
                pass
            case _ if _is_bookkeeping(stmt, classify) and (not loads or products or not _assigns(stmt)):
                has_state = True
            case _:
                return None
    totals = {product.total.buffer.owner for product in products}
    operands = {each.buffer for product in products for each in (product.left, product.right)}
    planned = [*(load.source for load in loads.values()), *(each for product in products for each in product[2:])]
    assigned = {node.buffer for node in ir.walk(loop) if isinstance(node, ir.Store)}
    read = {node.buffer for each in planned for node in ir.walk(each) if isinstance(node, ir.Load)}
    reads_elements = any(buffer.scope != "local.var" or buffer in assigned for buffer in read)
    if not products or reads_elements or len(totals) < len(products) or operands != loads.keys():
        return None
    here, sources = Counter(ir.buffers(loop)), {tile: load.source for tile, load in loads.items()}
    return _Fused(loop, bindings, sources, products, any(uses[tile] > here[tile] for tile in loads), has_state)


def _is_whole(region: ir.Region) -> bool:
    """Whether it is all of its buffer, or of one version."""
    shape = ir.constants(region.buffer.shape[-2:]) or []
    extents = [1] * (len(region.extents) - 2) + shape
    return region.buffer.base is None and ir.constants(region.starts[-2:] + region.extents) == [0, 0, *extents]


def _may_fill(load: Load) -> bool:
    """The scheduler clips both sides of a load alike, where it cannot show that the tile is whole."""
    is_clipped = ir.are_same(load.tile.extents[-2:], load.source.extents[-2:])
    clipped_to = (*load.tile.extents[:-2], *load.tile.buffer.shape[-2:])
    return _is_whole(replace(load.tile, extents=clipped_to) if is_clipped else load.tile)


def _is_loaded(operand: ir.Region, loads: dict[ir.Buffer, Load]) -> bool:
    load = loads.get(operand.buffer)
    return load is not None and _is_whole(operand) and ir.are_same(load.tile.starts, operand.starts)


def _is_bookkeeping(stmt: ir.Stmt, classify: Classify) -> bool:
    nodes = list(ir.walk(stmt))
    return all(buffer.scope == "local.var" for buffer in ir.buffers(stmt)) and all(
        isinstance(classify(node.call), Sync) for node in nodes if isinstance(node, ir.Evaluate)
    )


def _assigns(stmt: ir.Stmt) -> bool:
    return any(isinstance(node, ir.Store) for node in ir.walk(stmt))


@OPERATIONS.register(_NAME, lanewise=True, repeatable=False, blockwise=True)
def _run(core: Core, call: ir.Call) -> Steps:
    loop, fused = call.args
    start, count = (core.by_block(core.eval(each)) for each in (loop.start, loop.extent))
    is_plain = core.is_by_block(core.mask) and not core.watch and type(start) is type(count) is int and count > 1
    if not (is_plain and core.integer(loop.step) == 1 and (products := _plan(core, fused, start, count))):
        yield from statements.run(core, loop)
        return
    if core.pipes.is_checked or core.recorder or fused.keeps_tiles or fused.has_state:
        core.skips = "products" if fused.keeps_tiles else "data"
        yield from statements.run(core, loop)
        core.skips = None
    core.location = loop.location
    with core.unobserved():
        for product in products:
            totals = product.total if core.shape else [product.total]
            strips = (_of_each_block(core, strip) for strip in product.strips)
            active = np.broadcast_to(True if core.mask is None else core.mask, core.block.count)
            for left, right, total in compress(zip(*strips, totals, strict=True), active):
                left, right = transposed(left, product.downwards[0]), transposed(right, not product.downwards[1])
                multiply(core, left, right, total, product.clear)


def _of_each_block(core: Core, strip: Window) -> Iterable[Array]:
    """Strips are long, so those of a tensor that nothing writes are not gathered into one array."""
    if strip.is_gathered and not strip.view.buffer.owner.is_written:
        return (Window(strip.view, offset, strip.extents, strip.strides).get() for offset in strip.offset.tolist())
    values = core.read(strip)
    return values if strip.is_gathered else [values] * core.block.count


def _plan(core: Core, fused: _Fused, start: int, count: int) -> list[_Planned]:
    """Evaluates the loop's indices for all steps at once. Empty unless they are those of whole products."""
    core.env[fused.loop.var] = Affine(start, {len(core.axes): (1, count)})
    planned = []
    try:
        for binding in fused.bindings:
            core.env[binding.var] = core.eval(binding.value)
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
    is_matrix = [extents[axis] for axis in axes] == ir.constants(tile.shape[-2:]) and extents[-1] != 1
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
