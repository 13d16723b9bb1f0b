"""What mainline's scheduler works out for a 950 kernel as it is lowered, and then forgets."""

import importlib
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypedDict, cast

from npuq_base import patching
from npuq_base.tir import Node, allocated, elements, nodes


class Task(TypedDict):
    """A copy, a product or a vector block, with TileLang's estimate of it in cycles."""

    line: int | None
    buffers: list[str]
    latency: int
    busy: int


class Schedule(TypedDict, total=False):
    tasks: list[Task]
    elements: dict[str, int]
    """Of each buffer, over all its versions."""


_latest = threading.local()


@cache
def install() -> None:
    passes = importlib.import_module("tilelang.ascend.transform")
    patching.wrap(passes, "EstimateLatency", partial(_followed_by, _read_tasks))
    patching.wrap(passes, "MaterializeMultiBuffer", partial(_followed_by, _read_buffers))


def take() -> Schedule:
    """Of the kernel that this thread has just lowered. It is empty if the scheduler was off."""
    schedule = dict(vars(_latest))
    vars(_latest).clear()
    return cast(Schedule, schedule)


def _followed_by(read: Callable[[list[Node]], None], make_pass: Callable[[], Any]) -> Callable[[Any], Any]:
    def run(module: Any) -> Any:
        module = make_pass()(module)
        read([function.body for function in module.functions.values()])
        return module

    return run


def _read_tasks(bodies: list[Node]) -> None:
    from tilelang.ir import get_stmt_span

    _latest.tasks = []
    for task in (node for body in bodies for node in nodes(body, "AttrStmt") if node.attr_key == "tl.ascend_task"):
        blocks = [block for block in nodes(task.body, "SBlock") if block.name_hint.endswith("_VF")]
        if len(work := blocks or nodes(task.body, "Evaluate")) == 1:
            span = get_stmt_span(work[0])
            buffers = sorted({str(load.buffer.data.name) for load in nodes(task.body, "BufferLoad")})
            cycles = {"latency": int(task.node["latency"]), "busy": int(task.node["ii"])}
            _latest.tasks.append({"line": span and int(span.line), "buffers": buffers, **cycles})


def _read_buffers(bodies: list[Node]) -> None:
    _latest.elements = {str(buffer.data.name): elements(buffer) for body in bodies for buffer in allocated(body)}
