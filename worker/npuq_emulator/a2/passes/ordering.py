"""Which pipe runs a `T.Parallel`, and the barriers that the adapter's code generator adds of its own accord."""

from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.passes.loops import nest
from npuq_emulator.a2.passes.tree import call, calls, is_parallel, loads_element, memory_of, name_of
from npuq_emulator.a2.passes.vectorising import is_vectorised
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.ir import NOTHING, pruned, sequence
from npuq_emulator.interpreter.statements import VECTOR_BLOCKS
from npuq_emulator.interpreter.sync.pipes import ALL

_WAIT_FOR_THEIR_SCALAR = ("add", "sub", "mul", "div", "max", "min", "compare", "select")


def sets_cross_flags(body: ir.Stmt) -> bool:
    return any(calls(body, "set_cross_flag"))


def without_barriers(stmt: ir.Stmt) -> ir.Stmt:
    """For a kernel whose pipes are not checked: its loops can then run as lanes."""
    return NOTHING if name_of(stmt) in ("pipe_barrier", "template_flag") else pruned(stmt, without_barriers)


def as_generated(stmt: ir.Stmt, is_pto: bool) -> ir.Stmt:
    wait = call(stmt.location, "template_flag", "V", "S") if is_pto else call(stmt.location, "pipe_barrier", ALL)
    if isinstance(stmt, ir.Evaluate):
        takes_element = name_of(stmt) in _WAIT_FOR_THEIR_SCALAR and any(map(_loads, _scalars(stmt.call)))
        return sequence(wait, stmt) if takes_element or (is_pto and name_of(stmt) == "fill") else stmt
    if not is_parallel(stmt):
        return pruned(stmt, lambda child: as_generated(child, is_pto))
    inner = nest(stmt)[-1]
    if not is_vectorised(nest(stmt)[0]) or any(memory_of(each) is Memory.GLOBAL for each in ir.buffers(stmt)):
        return stmt
    takes_element = any(inner.var not in ir.walk(load) for load in _loads(inner.body))
    return sequence(wait if takes_element else NOTHING, ir.Scope(stmt.location, VECTOR_BLOCKS[0], stmt))


def _scalars(operation: ir.Call) -> list[ir.Expr]:
    return [each for each in operation.args if not isinstance(each, ir.Region)]


def _loads(node: ir.Expr | ir.Stmt) -> list[ir.Expr | ir.Stmt]:
    return list(filter(loads_element, ir.walk(node)))
