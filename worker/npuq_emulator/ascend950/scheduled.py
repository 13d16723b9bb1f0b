"""Reads a kernel as the scheduler has left it. What the passes spelt for the code generator is spelt as before."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from npuq_base import tir
from npuq_base.tir import Node
from npuq_emulator.ascend950.copies import COPIES
from npuq_emulator.ascend950.simd.arithmetic import IN_PLACE
from npuq_emulator.interpreter import ir, reader

_COMBINING = {
    "Add": "sum",
    "Max": "max",
    "Min": "min",
    **{f"tirx.bitwise_{name}": f"bit{name}" for name in ("and", "or", "xor")},
}


def read(traced: Node, scheduled: Node, reducers: Collection[str]) -> ir.Program:
    def restored(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Store) and stmt.buffer.name in reducers:
            return _as_update(stmt)
        if isinstance(stmt, ir.Evaluate) and stmt.call.name == "tl.tileop.fill" and stmt.location in loads:
            return replace(stmt, call=replace(stmt.call, name="npuq.pad"))
        if isinstance(stmt, ir.Evaluate):
            return _as_assignment(stmt)
        stmt = ir.rebuilt(stmt, restored)
        return _unfused(stmt) if isinstance(stmt, ir.For) and stmt.kind == "parallel" else stmt

    program = reader.read(scheduled)
    calls = [each for each in ir.walk(program.body) if isinstance(each, ir.Evaluate)]
    loads = {
        each.location for each in calls if each.call.name in COPIES and each.call.args[1].buffer.scope == "shared.l1"
    }
    declared = {str(buffer.name): buffer.shape for buffer in tir.allocated(traced.body) if tir.elements(buffer)}
    for buffer in ir.buffers(program.body):
        buffer.declared = tuple(map(int, declared.get(buffer.name, ())))
    return replace(program, body=restored(program.body))


def _as_update(store: ir.Store) -> ir.Stmt:
    """Each thread has a part of a reducer, where the emulator has the whole."""
    value = store.value
    name = value.operator if isinstance(value, ir.Binary) else getattr(value, "name", "")
    operands = list(ir.children(value)) if name in _COMBINING else []
    for held, other in (operands, operands[::-1]) if operands else ():
        if isinstance(held, ir.Load) and held.buffer is store.buffer:
            kind = ir.Const("handle", _COMBINING[name])
            return ir.Evaluate(store.location, ir.Call("void", "npuq.reducer_update", (held, other, kind)))
    return store


def _as_assignment(stmt: ir.Evaluate) -> ir.Stmt:
    """A vector instruction in merging mode also reads the register that it is assigned to."""
    call = stmt.call
    if not call.args or getattr(call.args[-1], "value", None) != "MODE_MERGING" or call.name in IN_PLACE:
        return stmt
    target: ir.Load = call.args[0].args[0]
    value = ir.Call(target.dtype, call.name, call.args[1:], call.annotations | {"destination": target})
    return ir.Store(stmt.location, target.buffer, target.indices, value)


def _unfused(loop: ir.For) -> ir.For:
    """With its axes apart again, a loop's accesses are strided, where they would be gathered."""
    divisors = {
        node.right.value
        for node in ir.walk(loop.body)
        if isinstance(node, ir.Binary)
        and node.operator in ("FloorDiv", "FloorMod")
        and loop.var in ir.walk(node.left)
        and isinstance(node.right, ir.Const)
    }
    if not (loop.var.name.endswith("_fused") and ir.constants((loop.start, loop.step)) == [0, 1]):
        return loop
    strides = ir.constants((loop.extent,)) or []
    for divisor in sorted(divisors, reverse=True):
        strides += [divisor] if strides and 1 < divisor < strides[-1] and not strides[-1] % divisor else []
    if len(strides) < 2:
        return loop
    dtype = loop.var.dtype
    axes = [(ir.Var(dtype, loop.var.name), whole // stride, stride) for whole, stride in pairwise([*strides, 1])]
    index: ir.Expr = ir.Const(dtype, 0)
    for var, _, stride in axes:
        index = ir.Binary(dtype, "Add", index, ir.Binary(dtype, "Mul", var, ir.Const(dtype, stride)))
    body: ir.Stmt = ir.Seq(loop.body.location, (ir.Bind(loop.location, loop.var, index), loop.body))
    for var, extent, _ in reversed(axes):
        body = loop = replace(loop, var=var, extent=ir.Const(dtype, extent), body=body)
    return loop
