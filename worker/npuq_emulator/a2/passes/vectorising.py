"""What the adapter makes of a `T.Parallel`: vector instructions if it knows each operation, else a scalar loop.

It takes every operand of such an instruction for one run of elements, from where the first iteration finds it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from npuq_base.findings import Code, Finding
from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.faults import Invalid, Refused
from npuq_emulator.a2.host import RELEASE
from npuq_emulator.a2.passes.loops import nest
from npuq_emulator.a2.passes.tree import is_parallel, loads_element, memory_of
from npuq_emulator.interpreter import ir

_UNARY = [f"tirx.{name}" for name in ("exp", "log", "sqrt", "rsqrt", "fabs", "bitwise_not")]
_WITH_SCALARS = ("Add", "Sub", "Mul", "Div", "tirx.shift_left", "tirx.shift_right")
_BINARY = (*_WITH_SCALARS, "Min", "Max", "tirx.bitwise_and", "tirx.bitwise_or")
_VECTOR_ONLY = _UNARY[:4]


@dataclass
class _Plan:
    column: ir.For
    row: ir.For | None
    is_whole: bool = False
    """One instruction does all rows."""
    runs: list[ir.Load | ir.Store] = field(default_factory=list)
    scalars: list[tuple[str, ir.Expr]] = field(default_factory=list)
    """Each with its operation."""

    def takes(self, value: Any) -> bool:
        """Notes the value's operands, unless the adapter has no instructions for it."""
        if operand := _only_operand(value):
            self.runs.append(operand)
            return True
        if _operation(value) not in _BINARY:
            return False
        left, right = ir.children(value)
        is_scalar = not isinstance(right, ir.Load) or self.column.var not in ir.walk(right)
        if isinstance(right, ir.Const | ir.Var | ir.Load) and is_scalar and not self.is_broadcast(right):
            self.scalars.append((_operation(value), right))
            return not isinstance(left, ir.Cast) and self.takes(left)
        return all(not isinstance(each, ir.Cast) and self.takes(each) for each in (left, right))

    def is_broadcast(self, access: ir.Expr | ir.Stmt) -> bool:
        return self.is_whole and isinstance(access, ir.Load) and len(access.indices) == 1 and self.is_axis(access)

    def is_axis(self, load: ir.Load) -> bool:
        return load.indices[0] in (self.column.var, self.row and self.row.var)


def is_vectorised(loop: ir.For) -> bool:
    """Any other runs on the scalar pipe."""
    return _plan(loop) is not None


def faults(stmt: ir.Stmt, around: ir.Stmt | None = None) -> Iterator[Finding]:
    """Raises for what does not build."""
    if is_parallel(stmt):
        assert isinstance(stmt, ir.For)
        if plan := _plan(stmt):
            _require_buildable(plan)
            yield from _of_plan(plan, around)
            return
        if any(isinstance(each, ir.Bind) and not ir.buffers(each) for each in ir.walk(stmt)):
            return  # The compiler puts such a name's value in its place first.
    for child in ir.children(stmt):
        if isinstance(child, ir.Stmt):
            yield from faults(child, stmt)
            continue
        for call in (each for each in ir.walk(child) if _operation(each) in _VECTOR_ONLY and ir.buffers(each)):
            raise Refused(
                f"{RELEASE} has T.{_operation(call)[5:]} only as a vector instruction, of a buffer's elements as they "
                "are, in a T.Parallel that has nothing but such instructions (#1437). Use T.tile, or two statements.",
                stmt.location,
            )


def _plan(loop: ir.For) -> _Plan | None:
    *outer, inner = nest(loop)
    stores = inner.body.body if isinstance(inner.body, ir.Seq) else (inner.body,)
    if not stores or not ir.constants(tuple(each.extent for each in nest(loop))):
        return None
    if not all(isinstance(e, ir.Store) and len(e.indices) <= 3 and inner.var in ir.walk(e.indices[-1]) for e in stores):
        return None
    plan = _Plan(inner, outer[0] if outer else None)
    first = stores[0]
    assert isinstance(first, ir.Store)
    if plan.row and len(first.indices) > 1 and plan.row.var in ir.walk(first.indices[-2]):
        plan.is_whole = all(_suits_all_rows(plan, each.value) for each in stores if isinstance(each, ir.Store))
    for store in (each for each in stores if isinstance(each, ir.Store)):
        plan.runs.append(store)
        if _changes_width(store) or not plan.takes(store.value):
            return None
    return plan


def _suits_all_rows(plan: _Plan, value: ir.Expr) -> bool:
    loads = [each for each in ir.walk(value) if isinstance(each, ir.Load)]
    partial = [each for each in loads if not {plan.column.var, plan.row and plan.row.var} <= set(ir.walk(each))]
    has_matrix = any(len(each.indices) == 2 for each in loads)
    return all(not has_matrix and len(each.indices) == 1 and plan.is_axis(each) for each in partial)


def _changes_width(store: ir.Store) -> bool:
    sides = (store.buffer, store.value.buffer) if isinstance(store.value, ir.Load) else ()
    widths = [ir.constants(each.shape[-1:]) for each in sides if memory_of(each) is Memory.UB and len(each.shape) > 1]
    return len(widths) == 2 and widths[0] != widths[1]


def _operation(node: ir.Expr | ir.Stmt) -> str:
    return node.operator if isinstance(node, ir.Binary) else node.name if isinstance(node, ir.Call) else ""


def _only_operand(value: ir.Expr) -> ir.Load | None:
    operands = list(ir.children(value))
    if _operation(value) == "Max":
        operands = [each for each in operands if not (isinstance(each, ir.Const) and each.value == 0)]
    elif _operation(value) not in _UNARY and not isinstance(value, ir.Cast):
        operands = [value]
    return operands[0] if len(operands) == 1 and isinstance(operands[0], ir.Load) else None


def _require_buildable(plan: _Plan) -> None:
    for operation, scalar in plan.scalars:
        if operation not in _WITH_SCALARS:
            message = f"{RELEASE} crashes on T.{operation.removeprefix('tirx.').lower()} with a scalar in T.Parallel."
            raise Refused(f"{message} Use T.tile, or fill a buffer with the scalar.", plan.column.body.location)
        if scalar is plan.column.var or (plan.is_whole and plan.row and scalar is plan.row.var):
            message = "In T.Parallel, a vector instruction cannot take the loop's own variable as a number."
            raise Refused(f"{message} Use T.tile.createvecindex, or T.serial.", plan.column.body.location)
    for store in (each for each in plan.runs if isinstance(each, ir.Store)):
        loses_row = plan.row and not plan.is_whole and store.indices[-2:-1] != (plan.row.var,)
        if plan.row and loses_row and ir.constants((plan.row.extent,)) != [1] and plan.row.var in ir.walk(store):
            message = f"Here {RELEASE} needs the outer variable itself as the row that is assigned (#1451)."
            raise Refused(f"{message} Make that loop a T.serial.", store.location)
        if isinstance(store.value, ir.Load) and (len(store.value.indices), len(store.indices)) == (2, 1):
            raise Refused(
                f"{RELEASE} cannot copy from two axes to one in T.Parallel (#1445). Use T.copy.", store.location
            )
        operands = [each for each in plan.runs if each in ir.walk(store.value) and each is not _copied(store)]
        for load in (each for each in operands if memory_of(each.buffer) is Memory.GLOBAL):
            message = f"A vector instruction cannot read `{load.buffer.name}` in global memory. Copy it to UB first."
            raise Invalid(message, store.location)


def _copied(store: ir.Store) -> ir.Load | None:
    value = store.value.value if isinstance(store.value, ir.Cast) else store.value
    return value if isinstance(value, ir.Load) else None


def _of_plan(plan: _Plan, around: ir.Stmt | None) -> Iterator[Finding]:
    for store in (each for each in plan.runs if isinstance(each, ir.Store)):
        for fault in _of_store(plan, store, around):
            message = (
                f"{RELEASE} makes vector instructions of this T.Parallel, and {fault} The emulator runs it as written."
            )
            yield Finding(Code.KNOWN_FAULT, message, "error", store.location, "mismatch")
            break


def _of_store(plan: _Plan, store: ir.Store, around: ir.Stmt | None) -> Iterator[str]:
    columns, rows = (math.prod(ir.constants((each.extent,)) or []) if each else 1 for each in (plan.column, plan.row))
    for access in (each for each in plan.runs if each in ir.walk(store) and not plan.is_broadcast(each)):
        if not (isinstance(access, ir.Store) or loads_element(access)):
            continue
        name, is_transfer = f"`{access.buffer.name}`", _copied(store) or memory_of(access.buffer) is Memory.GLOBAL
        if columns > 1 and (slope := _slope(access, plan.column.var)) != 1:
            advice = "Put a scalar last in its operation." if slope == 0 else "Use T.serial, or T.tile.gather."
            yield f"takes consecutive elements of {name}, whatever its index says. {advice}"
        if plan.is_whole and plan.row and rows > 1 and not is_transfer and _slope(access, plan.row.var) != columns:
            yield f"takes the rows of {name} to be {columns} elements apart. Loop over them with T.serial."
    repeats = ir.constants((around.extent,)) if isinstance(around, ir.For) and around.body is plan.column else None
    if repeats and repeats[0] > 1 and len(store.indices) == 1 and not around.is_unrolled:  # type: ignore[union-attr]
        yield f"with the T.serial around it, does {columns * repeats[0]} elements each time, not {columns}. Use T.tile."
    if _copied(store) and memory_of(store.buffer) is Memory.UB:
        counters = [plan.column.var, *([plan.row.var] if plan.row and (plan.is_whole or rows == 1) else [])]
        if isinstance(store.value, ir.Load) and not all(
            e in counters or ir.constants((e,)) == [0] for e in store.indices
        ):
            yield f"copies to the start of `{store.buffer.name}`, whatever the index says. Use T.copy."


def _slope(access: ir.Load | ir.Store, var: ir.Var) -> int | None:
    """How many elements further on the access is in the next iteration, if that is always the same."""

    def of(expr: ir.Expr) -> int | None:
        if var not in ir.walk(expr) or expr is var:
            return int(expr is var)
        if isinstance(expr, ir.Cast):
            return of(expr.value)
        if not isinstance(expr, ir.Binary) or (left := of(expr.left)) is None or (right := of(expr.right)) is None:
            return None
        if expr.operator == "Mul" and (factor := ir.constants((expr.right if left else expr.left,))):
            return int((left + right) * factor[0])
        return {"Add": left + right, "Sub": left - right}.get(expr.operator)

    total = 0
    for axis, index in enumerate(access.indices):
        if (slope := of(index)) is None or (slope and (sizes := ir.constants(access.buffer.shape[axis + 1 :])) is None):
            return None
        total += slope and slope * math.prod(sizes or [])
    return total
