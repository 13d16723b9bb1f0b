"""What mainline's scheduler works out for a 950 kernel as it is lowered, and then forgets."""

import importlib
import math
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypedDict, cast

from npuq_base import patching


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


def _followed_by(read: Callable[[list[Any]], None], make_pass: Callable[[], Any]) -> Callable[[Any], Any]:
    def run(module: Any) -> Any:
        module = make_pass()(module)
        read([node for function in module.functions.values() for node in _nodes(function.body)])
        return module

    return run


def _nodes(root: Any) -> list[Any]:
    from tvm import tirx

    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root, found.append)
    return found


def _read_tasks(nodes: list[Any]) -> None:
    from tilelang.ir import get_stmt_span
    from tvm import tirx

    _latest.tasks = []
    for task in (node for node in nodes if isinstance(node, tirx.AttrStmt) and node.attr_key == "tl.ascend_task"):
        inside = _nodes(task.body)
        blocks = [node for node in inside if isinstance(node, tirx.SBlock) and node.name_hint.endswith("_VF")]
        if len(work := blocks or [node for node in inside if isinstance(node, tirx.Evaluate)]) == 1:
            span = get_stmt_span(work[0])
            buffers = sorted({str(node.buffer.data.name) for node in inside if isinstance(node, tirx.BufferLoad)})
            cycles = {"latency": int(task.node["latency"]), "busy": int(task.node["ii"])}
            _latest.tasks.append({"line": span and int(span.line), "buffers": buffers, **cycles})


def _read_buffers(nodes: list[Any]) -> None:
    from tvm import tirx

    _latest.elements = {
        str(buffer.data.name): math.prod(map(int, buffer.shape))
        for node in nodes
        for buffer in (node.alloc_buffers if isinstance(node, tirx.SBlock) else ())
        if all(isinstance(size, tirx.IntImm) for size in buffer.shape)
    }
