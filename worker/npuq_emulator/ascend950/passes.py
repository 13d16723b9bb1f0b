"""Listens to mainline's passes as they lower a kernel, for what the generated code no longer shows."""

import threading
from dataclasses import dataclass, field
from functools import cache

from tilelang.ir import get_stmt_span, set_stmt_span

from npuq_base import schedule, tir
from npuq_base.tir import Node
from npuq_emulator.interpreter.reader import location_of
from npuq_emulator.timeline.costs import Task

_ASCEND = "tilelang.ascend.transform"


@dataclass
class Heard:
    scheduled: Node = None
    """The function with the compiler's flags, cores and buffer versions. It still has its tile operations."""
    reducers: set[str] = field(default_factory=set)
    tasks: list[Task] = field(default_factory=list)


_thread = threading.local()


def listen() -> Heard:
    """Is filled in by this thread's next lowering."""
    _thread.heard = heard = Heard()
    return heard


@cache
def install() -> None:
    for name in ("RewriteDualCopy", "InsertNd2Nz", "AscendInsertOOBPadding"):
        schedule.watch(_ASCEND, name, _keep_lines)
    schedule.watch(_ASCEND, "AscendLayoutInference", _keep_loops_lines)
    schedule.watch("tilelang.transform", "ReducerPlanAndMaterialize", _note_reducers)
    schedule.watch(_ASCEND, "EstimateLatency", _note_tasks)
    schedule.watch(_ASCEND, "NormalizeBufferVersion", lambda before, after: setattr(_heard(), "scheduled", after))


def _heard() -> Heard:
    return vars(_thread).get("heard") or Heard()


def _keep_lines(before: Node, after: Node) -> None:
    """These passes put one statement or several in the place of another, and drop its line."""
    old, new = (tir.nodes(each.body, "Evaluate", "BufferStore") for each in (before, after))
    kept = set(old) & set(new)
    replaced, span = [each for each in reversed(old) if each not in kept], None
    for stmt in (each for each in new if each not in kept):
        if replaced and _first_buffer(replaced[-1]) == _first_buffer(stmt):
            span = get_stmt_span(replaced.pop())
        if span and not get_stmt_span(stmt):
            set_stmt_span(stmt, span)


def _first_buffer(stmt: Node) -> str:
    loads = tir.nodes(stmt.value.args[0], "BufferLoad") if getattr(stmt.value, "args", None) else []
    buffer = stmt.buffer if tir.kind(stmt) == "BufferStore" else loads[-1].buffer if loads else None
    return "" if buffer is None else str(buffer.name).removesuffix("_pk")


def _keep_loops_lines(before: Node, after: Node) -> None:
    """A `T.Parallel` of several axes becomes one loop, which has no line."""

    def first_line(loop: Node) -> object:
        return next((location_of(get_stmt_span(each)) for each in tir.nodes(loop, "Evaluate", "BufferStore")), None)

    if fused := [loop for loop in tir.nodes(after.body, "For") if not get_stmt_span(loop)]:
        parallel = [each for each in tir.nodes(before.body, "For") if each.kind == tir.module().ForKind.PARALLEL]
        spans = {first_line(loop): get_stmt_span(loop) for loop in parallel}
        for loop in fused:
            if span := spans.get(first_line(loop)):
                set_stmt_span(loop, span)


def _note_reducers(before: Node, after: Node) -> None:
    updates = [call for call in tir.nodes(before.body, "Call") if getattr(call.op, "name", "") == "tl.reducer_update"]
    _heard().reducers |= {str(call.args[0].buffer.name) + suffix for call in updates for suffix in ("", "_pk")}
    if updates:
        _keep_lines(before, after)


def _note_tasks(before: Node, after: Node) -> None:
    for task in (node for node in tir.nodes(after.body, "AttrStmt") if node.attr_key == "tl.ascend_task"):
        blocks = [block for block in tir.nodes(task.body, "SBlock") if block.name_hint.endswith("_VF")]
        if len(work := blocks or tir.nodes(task.body, "Evaluate")) == 1:
            buffers = frozenset(schedule.own_name(load.buffer.name) for load in tir.nodes(task.body, "BufferLoad"))
            location = location_of(get_stmt_span(work[0]))
            _heard().tasks.append(Task(location, buffers, int(task.node["ii"]), int(task.node["latency"])))
