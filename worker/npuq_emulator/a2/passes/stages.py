"""`T.Pipelined` over cube and vector work, as the adapter rewrites it.

The body is cut wherever the work changes cores. Each part runs for `num_stages` iterations before the next does. Every
workspace, and each of the loop's own buffers that carries a value from one part to another, gets as many slots.
"""

from collections import Counter
from dataclasses import replace

from npuq_base.findings import Code, Finding
from npuq_emulator.a2.chip import Memory, Unit
from npuq_emulator.a2.faults import Refused
from npuq_emulator.a2.passes.tree import calls, constant, memory_of, name_of, regions
from npuq_emulator.interpreter import ir

_ZERO = constant(0)


def rewrite(program: ir.Program, body: ir.Stmt, workspaces: tuple[int, ...]) -> tuple[ir.Stmt, list[Finding]]:
    """The new body, and what it does that the loop does not say. The `workspaces` among the parameters grow."""
    loops = [each for each in ir.walk(body) if isinstance(each, ir.For) and each.stages and _is_mixed(each)]
    if not loops:
        return body, []
    if len(loops) > 1:
        raise Refused("Only one T.Pipelined of a kernel may hold both cube and vector work.", loops[1].location)
    loop, slot = loops[0], ir.Var("int32", "the pipeline's slot")
    parts = _parts(loop)
    handovers = {buffer for buffer in ir.buffers(loop) if memory_of(buffer) is Memory.HANDOVER}
    for buffer in (_carried(parts) | handovers) - _used_outside(loop, body):
        _add_slots(buffer, loop.stages, slot)
    doubts = _doubts(loop)
    for position, param in enumerate(program.params):
        if isinstance(param, ir.Buffer) and param.name.startswith("workspace"):
            if position in workspaces:
                program.params[position] = _add_slots(param, loop.stages, slot)
            elif loop.stages > 1 and param in ir.buffers(loop):
                message = (
                    f"For this loop the compiler takes `{param.name}` to be {loop.stages} times as large as declared, "
                    "and writes past the end of a tensor that is not. List it in workspace_idx."
                )
                doubts.append(Finding(Code.KNOWN_FAULT, message, "warning", loop.location))
    reset = ir.Bind(loop.location, slot, _ZERO)

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        return ir.sequence(_staged(loop, parts, slot), reset) if stmt is loop else ir.pruned(stmt, visit)

    return ir.sequence(reset, visit(body)), doubts


def _unit(stmt: ir.Stmt) -> Unit | None:
    """Of its first work."""
    work = (each for each in ir.walk(stmt) if isinstance(each, ir.Evaluate | ir.Store))
    return next(filter(None, (memory_of(buffer).unit for each in work for buffer in ir.buffers(each))), None)


def _is_mixed(loop: ir.For) -> bool:
    routes = [[memory_of(each.buffer).unit for each in regions(stmt)] for stmt in calls(loop, "copy", "atomic_add")]
    stores = any(source and source is not target for source, target in routes)
    return stores and {_unit(stmt) for stmt in calls(loop)} >= set(Unit)


def _parts(loop: ir.For) -> list[ir.Stmt]:
    """A name is bound again in each part, which then drops those that it has no use for."""
    parts: list[list[ir.Stmt]] = []
    bindings: list[ir.Stmt] = []
    current = None
    for stmt in loop.body.body if isinstance(loop.body, ir.Seq) else [loop.body]:
        if not parts or (_unit(stmt) not in (None, current) and current):
            parts.append(list(bindings))
        current = _unit(stmt) or current
        parts[-1].append(stmt)
        bindings += [stmt] if isinstance(stmt, ir.Bind) else []
    return [ir.sequence(*part) for part in parts]


def _carried(parts: list[ir.Stmt]) -> set[ir.Buffer]:
    """The on-chip buffers that several parts use, and that one of them reads before it writes to them."""
    users = Counter(buffer for part in parts for buffer in set(ir.buffers(part)) if memory_of(buffer).unit)
    carried = set()
    for part in parts:
        written: set[ir.Buffer] = set()
        for stmt in (each for each in ir.walk(part) if isinstance(each, ir.Evaluate | ir.Store | ir.Bind)):
            accesses = [each for each in ir.walk(stmt) if isinstance(each, ir.Load | ir.Region)]
            reads = [each for each in accesses if getattr(each, "direction", ir.READ) & ir.READ]
            # To the adapter, a product only writes to its accumulator.
            is_product = name_of(stmt) in ("gemm_v0", "mma")
            carried |= {e.buffer for e in reads if not (is_product and memory_of(e.buffer) is Memory.L0C)} - written
            written |= set(ir.buffers(stmt))
    return {buffer for buffer in carried if users[buffer] > 1}


def _used_outside(loop: ir.For, body: ir.Stmt) -> set[ir.Buffer]:
    return set(Counter(ir.buffers(body)) - Counter(ir.buffers(loop)))


def _add_slots(buffer: ir.Buffer, count: int, slot: ir.Var) -> ir.Buffer:
    """Makes the buffer a view of one slot, and gives what holds them all."""
    size: ir.Expr = slot
    for extent in buffer.shape:
        size = ir.Binary("int32", "Mul", size, extent)
    buffer.base, buffer.offset = replace(buffer, shape=(constant(count), *buffer.shape), strides=()), size
    return buffer.base


def _staged(loop: ir.For, parts: list[ir.Stmt], slot: ir.Var) -> ir.Stmt:
    outer, stages = ir.Var("int32", loop.var.name), constant(loop.stages)
    counter = ir.Binary("int32", "Add", ir.Binary("int32", "Mul", outer, stages), slot)
    bound = ir.Bind(loop.location, loop.var, counter)
    inner = [ir.For(loop.location, slot, _ZERO, stages, loop.step, "serial", ir.sequence(bound, e)) for e in parts]
    known = ir.constants((loop.extent,))
    extent = constant(known[0] // loop.stages) if known else ir.Binary("int32", "Mul", loop.extent, stages)
    return replace(loop, var=outer, extent=extent, body=ir.sequence(*inner), stages=0)


def _doubts(loop: ir.For) -> list[Finding]:
    (start,), (extent,) = (ir.constants((each,)) or [None] for each in (loop.start, loop.extent))
    if loop.stages == 1 or (start == 0 and extent is not None and not extent % loop.stages):
        return []
    if extent is None:
        fault = f"runs {loop.stages**2} times as many iterations as a count says that is known only at run time"
    elif start != 0:
        fault = f"multiplies its start by {loop.stages}"
    else:
        fault = f"drops the last {extent % loop.stages} of its {extent} iterations"
    message = (
        f"Over cube and vector work, T.Pipelined {fault}, and so does the emulator. Count from 0, to a constant "
        "multiple of num_stages (tilelang-ascend #1378; we know of no merged fix)."
    )
    return [Finding(Code.KNOWN_FAULT, message, "warning", loop.location)]
