"""Remembers what went into each captured graph, so that its replay can be timed beside the same work made eagerly."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from npuq_base.patching import wrap
from npuq_runner.records import Graph
from npuq_runner.targets.poisoning import DispatchMode

MAX_GRAPHS = 8


class Graphs:
    def __init__(self) -> None:
        self.captured: list[Graph] = []
        self._recorder: _Recorder | None = None
        self._recording = ExitStack()

    def install(self, device_module: Any) -> None:
        if graph_class := getattr(device_module, "NPUGraph", None):
            wrap(graph_class, "capture_begin", self._begin)
            wrap(graph_class, "capture_end", self._end)
            wrap(graph_class, "reset", self._reset)

    @contextmanager
    def step(self, launch: Callable[[], Any]) -> Iterator[None]:
        """Surrounds a kernel's launch, which is one step whatever operators it uses."""
        recorder = self._recorder
        if recorder is None:
            yield
            return
        recorder.graph.steps.append(launch)
        recorder.paused = True
        try:
            yield
        finally:
            recorder.paused = False

    def _begin(self, begin: Callable[..., None], handle: Any, *args: Any, **options: Any) -> None:
        self._forget(handle)
        begin(handle, *args, **options)
        if len(self.captured) < MAX_GRAPHS:
            self._recorder = self._recording.enter_context(_Recorder(Graph(handle)))

    def _end(self, end: Callable[..., None], handle: Any) -> None:
        recorder, self._recorder = self._recorder, None
        self._recording.close()
        end(handle)
        if recorder and recorder.graph.steps:
            self.captured.append(recorder.graph)

    def _reset(self, reset: Callable[..., None], handle: Any) -> None:
        self._forget(handle)
        reset(handle)

    def _forget(self, handle: Any) -> None:
        self.captured[:] = [graph for graph in self.captured if graph.handle is not handle]


class _Recorder(DispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.paused = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        step = functools.partial(func, *args, **(kwargs or {}))
        if not self.paused:
            self.graph.steps.append(step)
        return step()
