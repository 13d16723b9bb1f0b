"""Splits a kernel's body into the program of its cube core and that of its vector cores."""

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.a2.chip import CORE_ATTRIBUTE, Memory, Unit
from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.passes.tree import is_parallel, memory_of, name_of, regions
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.ir import NOTHING, pruned

_DECLARATIONS = ("place", "alias")


def program(body: ir.Stmt, unit: Unit, automatic: bool) -> ir.Stmt:
    """What `unit` runs. `automatic` is the adapter's TL_ASCEND_AUTO_CV_COMBINE."""
    splitter = _Splitter(unit, automatic)
    kept = _without_dead_code(splitter.visit(body))
    for node in ir.walk(kept):
        if isinstance(node, ir.Stmt):
            _require_reach(node, unit)
    splitter.warn_of_lost_stores(kept)
    effects = (each for each in ir.walk(kept) if isinstance(each, ir.Evaluate | ir.Store))
    return NOTHING if all(name_of(each) == "pipe_barrier" for each in effects) else kept


class _Splitter:
    def __init__(self, unit: Unit, automatic: bool) -> None:
        self._unit = unit
        self._automatic = automatic
        self._scope: Unit | None = None
        self._last_worker: Unit | None = None
        self._lost_stores: dict[ir.Buffer, SourceLocation | None] = {}

    def visit(self, stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Scope) and stmt.name == CORE_ATTRIBUTE:
            assert isinstance(stmt.value, ir.Const)
            outer, self._scope = self._scope, Unit(stmt.value.value)
            body = self.visit(stmt.body)
            scope, self._scope = self._scope, outer
            return body if scope is self._unit else NOTHING
        if isinstance(stmt, ir.Evaluate):
            return self._call(stmt)
        if isinstance(stmt, ir.Store):
            return self._store(stmt)
        if is_parallel(stmt) and not any(isinstance(each, ir.Evaluate) for each in ir.walk(stmt)):
            if any(memory_of(buffer).unit is Unit.CUBE for buffer in ir.buffers(stmt)):
                return self._without_effect(stmt, "T.Parallel makes vector instructions, which cannot reach L1 or L0")
            return self._work(stmt, Unit.VECTOR)
        return pruned(stmt, self.visit)

    def _call(self, stmt: ir.Evaluate) -> ir.Stmt:
        name = name_of(stmt)
        if name in _DECLARATIONS:
            return NOTHING
        if name == "initialise":
            variable, value = stmt.call.args
            return ir.Store(stmt.location, variable.buffer, variable.starts, ir.Cast(variable.buffer.dtype, value))
        if unit := next(filter(None, (memory_of(each.buffer).unit for each in regions(stmt))), None):
            return self._work(stmt, unit)
        # The adapter leaves a flag with the core of the work before it.
        goes_elsewhere = self._automatic and name != "printf" and self._last_worker is not self._unit
        return NOTHING if goes_elsewhere and stmt.call.name != name else stmt

    def _store(self, stmt: ir.Store) -> ir.Stmt:
        memory = memory_of(stmt.buffer)
        if memory.unit:
            return self._only_on(memory.unit, stmt)
        if self._automatic:
            if self._unit is Unit.VECTOR and self._scope is not Unit.CUBE:
                self._lost_stores.setdefault(stmt.buffer, stmt.location)
            return stmt if self._unit is Unit.CUBE else NOTHING
        reads_ub = any(memory_of(buffer) is Memory.UB for buffer in ir.buffers(stmt))
        return NOTHING if reads_ub and self._unit is Unit.CUBE and self._scope is None else stmt

    def _work(self, stmt: ir.Stmt, unit: Unit) -> ir.Stmt:
        self._last_worker = unit
        return self._only_on(unit, stmt)

    def _only_on(self, unit: Unit, stmt: ir.Stmt) -> ir.Stmt:
        if self._scope not in (None, unit):
            return self._without_effect(stmt, f"it is work for the {unit.value} core, in the other core's T.Scope")
        return stmt if unit is self._unit else NOTHING

    def _without_effect(self, stmt: ir.Stmt, reason: str) -> ir.Stmt:
        """Ascend C compiles a call for the wrong kind of core to nothing."""
        if self._unit is Unit.CUBE:
            _warn(Code.WRONG_CORE, f"No core runs this statement: {reason}.", stmt.location)
        return NOTHING

    def warn_of_lost_stores(self, kept: ir.Stmt) -> None:
        read = {each.buffer for each in ir.walk(kept) if isinstance(each, ir.Load)}
        for buffer in (buffer for buffer in self._lost_stores if buffer in read):
            message = (
                f"With TL_ASCEND_AUTO_CV_COMBINE the adapter gives this assignment to `{buffer.name}` "
                "to the cube core alone, so the vector cores never see it."
            )
            _warn(Code.LOST_STORE, message, self._lost_stores[buffer])


def _warn(code: Code, message: str, location: SourceLocation | None) -> None:
    diagnostics.report(Finding(code, message, "warning", location))


def _without_dead_code(body: ir.Stmt) -> ir.Stmt:
    """Drop the names and variables that only the other core needed: they may read memory that this one lacks."""
    while True:
        nodes = list(ir.walk(body))
        bound = {node.var for node in nodes if isinstance(node, ir.Bind)}
        uses = [node for node in nodes if isinstance(node, ir.Var) and node in bound]
        seen: set[ir.Var] = set()
        # A name's first appearance is in its own binding.
        used = {var for var in uses if var in seen or seen.add(var)}  # type: ignore[func-returns-value]
        variables = {node.buffer for node in nodes if isinstance(node, ir.Store) and node.buffer.scope == "local.var"}
        dead = (bound - used) | (variables - {node.buffer for node in nodes if isinstance(node, ir.Load)})
        if not dead:
            return body
        body = _without(body, dead)


def _without(stmt: ir.Stmt, dead: set[ir.Var | ir.Buffer]) -> ir.Stmt:
    if (isinstance(stmt, ir.Bind) and stmt.var in dead) or (isinstance(stmt, ir.Store) and stmt.buffer in dead):
        return NOTHING
    return pruned(stmt, lambda child: _without(child, dead))


def _require_reach(stmt: ir.Stmt, unit: Unit) -> None:
    for expression in (child for child in ir.children(stmt) if isinstance(child, ir.Expr)):
        for buffer in ir.buffers(expression):
            if memory_of(buffer).unit not in (None, unit):
                where = f"`{buffer.name}` in {memory_of(buffer).name}"
                raise Invalid(f"The {unit.value} core needs this statement, but cannot reach {where}.", stmt.location)
