"""Matrix multiplication on the cube core."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from npuq_emulator.adapter.calls import PREFIX
from npuq_emulator.adapter.operations.table import OPERATIONS, operation
from npuq_emulator.adapter.tiles import Tile
from npuq_emulator.interpreter import ir, statements
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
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
    products = _as_strips(core, loop)
    if not products:
        yield from statements.run(core, loop)
        return
    for operands in products:
        multiply(*operands)
    # The last step's tiles stay in L1.
    yield from statements.run(core, ir.Seq(loop.place, tuple(each for each in loop.body.body if not _is_product(each))))


def _is_product(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Evaluate) and stmt.call.name == f"{PREFIX}gemm_v0"


def _as_strips(core: Core, loop: Any) -> list[tuple[Any, ...]]:
    """The operands of each product, or nothing if the steps do not simply move on along K."""
    sources: defaultdict[ir.Buffer, list[Tile]] = defaultdict(list)
    clears: defaultdict[ir.Evaluate, list[bool]] = defaultdict(list)
    start, extent = core.integer(loop.start), core.integer(loop.extent)
    for counter in range(start, start + extent, core.integer(loop.step)):
        core.env[loop.var] = counter
        for stmt in loop.body.body:
            core.place = stmt.place
            if isinstance(stmt, ir.Bind):
                core.env[stmt.var] = core.eval(stmt.value)
            elif _is_product(stmt):
                clears[stmt].append(bool(core.eval(stmt.call.args[5])))
            else:
                sources[stmt.call.args[1].buffer].append(Tile(core, stmt.call.args[0]))
    if any(not _is_inside(each, core.view(buffer).shape) for buffer, tiles in sources.items() for each in tiles):
        return []
    products = []
    for stmt, (clear, *later) in clears.items():
        a, b, c, transpose_a, transpose_b = stmt.call.args[:5]
        core.place = stmt.place
        left, right = _strip(sources[a.buffer], transpose_a.value), _strip(sources[b.buffer], not transpose_b.value)
        total = _total(Tile(core, c))
        if any(later) or left is None or right is None or total.shape != (len(left), len(right)):
            return []
        products.append((left, right.T, total, clear))
    return products


def _is_inside(source: Tile, shape: tuple[int, ...]) -> bool:
    return source.clipped() == shape and source.reaches(*shape, source.view.strides[source.axes[0]])


def _strip(tiles: list[Tile], downwards: bool) -> Array | None:
    """The tiles as one matrix with K along its rows, if each takes up where the last left off."""
    first = tiles[0]
    rows, columns = first.clipped()
    step = rows * first.view.strides[first.axes[0]] if downwards else columns
    if any(after.offset - before.offset != step for before, after in pairwise(tiles)):
        return None
    return first.read(rows * len(tiles), columns).T if downwards else first.read(rows, columns * len(tiles))
