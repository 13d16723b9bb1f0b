"""What the adapter allows of `T.Parallel`. The cube has no vector unit, so there it can only stand for a transfer."""

from npuq_emulator.a2.chip import Unit
from npuq_emulator.a2.faults import Refused
from npuq_emulator.a2.passes.tree import call, constant, is_parallel, memory_of
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.ir import pruned, sequence


def require_two_axes(body: ir.Stmt) -> None:
    for stmt in ir.walk(body):
        if len(nest(stmt)) > 2:
            assert isinstance(stmt, ir.For)
            raise Refused("T.Parallel has one or two axes on A2 and A3. Put a T.serial loop around it.", stmt.location)


def nest(stmt: ir.Expr | ir.Stmt) -> list[ir.For]:
    return [stmt, *nest(stmt.body)] if isinstance(stmt, ir.For) and is_parallel(stmt) else []


def as_transfers(stmt: ir.Stmt) -> ir.Stmt:
    """Turn each loop that assigns between a tensor and a cube buffer into `T.copy`."""
    if not is_parallel(stmt) or not any(memory_of(each).unit is Unit.CUBE for each in ir.buffers(stmt)):
        return pruned(stmt, as_transfers)
    counters, body = [loop.var for loop in nest(stmt)], nest(stmt)[-1].body
    stores = body.body if isinstance(body, ir.Seq) else (body,)
    if not any(isinstance(each, ir.Load) for each in ir.walk(body)):
        return stmt
    starts = [ir.Bind(stmt.location, counter, constant(0)) for counter in counters]
    return sequence(*starts, *(_transfer(store, set(counters)) for store in stores))


def _transfer(store: ir.Stmt, counters: set[ir.Var]) -> ir.Stmt:
    """The adapter moves the whole of the cube's tile, whatever the loop's extents."""
    if isinstance(store, ir.Store):
        load = store.value.value if isinstance(store.value, ir.Cast) else store.value
        if isinstance(load, ir.Load) and _in_step(load.indices, store.indices, counters):
            tile = store.buffer if memory_of(store.buffer).unit else load.buffer
            return call(store.location, "copy", _region(load, tile, ir.READ), _region(store, tile, ir.WRITE), 0, 0, 0)
    raise Unsupported("T.Parallel over L1 or L0 that is more than a plain copy", store.location)


def _region(side: ir.Load | ir.Store, tile: ir.Buffer, direction: int) -> ir.Region:
    extents = (constant(1),) * (len(side.indices) - 2) + tile.shape[-2:]
    return ir.Region("handle", side.buffer, side.indices, extents, direction)


def _in_step(one: tuple[ir.Expr, ...], other: tuple[ir.Expr, ...], counters: set[ir.Var]) -> bool:
    """Whether each counter only adds to the row on both sides, or to the column."""

    def uses(indices: tuple[ir.Expr, ...]) -> list[tuple[int, ir.Expr]]:
        axes = enumerate(reversed(indices))
        return [(axis, term) for axis, index in axes for term in _terms(index) if counters & set(ir.walk(term))]

    plain = all(axis < 2 and term in counters for axis, term in uses(one))
    return plain and min(len(one), len(other)) >= 2 and uses(one) == uses(other)


def _terms(index: ir.Expr) -> list[ir.Expr]:
    if isinstance(index, ir.Binary) and index.operator == "Add":
        return _terms(index.left) + _terms(index.right)
    return [index]
