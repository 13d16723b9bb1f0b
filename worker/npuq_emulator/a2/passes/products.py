"""Finds the loops that only load whole tiles into L1 and multiply them. Those may run as one long product."""

from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.operations.transfers import route_name
from npuq_emulator.a2.passes.tree import name_of, rebuilt, regions
from npuq_emulator.interpreter import ir

_LOAD = route_name("copy", Memory.GLOBAL, Memory.L1)


def fused(stmt: ir.Stmt) -> ir.Stmt:
    if isinstance(stmt, ir.For) and isinstance(stmt.body, ir.Seq) and _only_multiplies(stmt.body):
        return ir.Evaluate(stmt.location, ir.Call("void", f"{PREFIX}product_loop", (stmt,)))
    return rebuilt(stmt, fused)


def _only_multiplies(body: ir.Seq) -> bool:
    tiles: list[ir.Buffer] = []
    totals: list[ir.Buffer] = []
    for stmt in body.body:
        if isinstance(stmt, ir.Bind):
            continue
        if not isinstance(stmt, ir.Evaluate) or name_of(stmt) not in (_LOAD, "gemm_v0"):
            return False
        *operands, result = regions(stmt)
        if name_of(stmt) == _LOAD:
            fits = operands[0].buffer.dtype == result.buffer.dtype
            tiles.append(result.buffer)
        else:
            fits = all(each.buffer in tiles and _is_whole(each) for each in operands)
            totals.append(result.buffer)
        if not fits or not _is_whole(result):
            return False
    reads_elements = any(isinstance(node, ir.Load) for node in ir.walk(body))
    return bool(totals) and not reads_elements and len({*tiles, *totals}) == len(tiles) + len(totals)


def _is_whole(region: ir.Region) -> bool:
    buffer = region.buffer
    given = [each.value if isinstance(each, ir.Const) else None for each in (*region.starts, *region.extents)]
    return buffer.base is None and given == [0, 0, *(each.value for each in buffer.shape if isinstance(each, ir.Const))]
