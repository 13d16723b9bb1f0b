"""The two backends of the command: the pool, and this machine."""

import functools
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import JsonValue

from npuq.bundle.submission import build_submission
from npuq.cli import extras
from npuq.cli.console import say
from npuq.cli.tables import sweep_name
from npuq.cli.watch import Watcher
from npuq.client import Client
from npuq.errors import StillRunning
from npuq.job import Job
from npuq.models.job import Result
from npuq.models.request import Options

Finished = tuple[Result, dict[str, bytes]]
"""A job's document and its artifacts."""

_CANCEL_SECONDS = 20


@dataclass(frozen=True)
class Order:
    path: str
    options: Options
    params: dict[str, JsonValue]
    axes: dict[str, list[JsonValue]] | None
    wants_artifacts: bool

    @property
    def count(self) -> int:
        return max(len(self.options.points), 1) * math.prod(map(len, (self.axes or {}).values()))


def submit_only(order: Order) -> list[Result]:
    return [job.snapshot for job in _submit(order)]


def run_on_pool(order: Order, watcher: Watcher) -> list[Finished]:
    jobs: list[Job] = []
    interrupted = threading.Event()

    def interrupt() -> None:
        # A first signal waits for a submit under way, whose jobs could not be cancelled without their ids.
        if jobs or interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    with _on_signal(interrupt):
        jobs += _submit(order)
        try:
            if interrupted.is_set():
                raise KeyboardInterrupt
            _watch(jobs, watcher)
        except KeyboardInterrupt:
            _cancel(jobs)
    return [(job.snapshot, _artifacts(job) if order.wants_artifacts else {}) for job in jobs]


def run_here(order: Order, watcher: Watcher) -> list[Finished]:
    backend = extras.load("npuq_worker.local.run:run_locally", extra="worker", command="run")
    build = functools.partial(build_submission, order.path, order.options, order.params, order.axes)
    cancelled = threading.Event()
    with _on_signal(cancelled.set):
        return list(backend(build, watcher.show, cancelled))


def _submit(order: Order) -> list[Job]:
    return Client()._send(order.path, order.options, order.params, order.axes)


def _watch(jobs: list[Job], watcher: Watcher) -> None:
    if not watcher.follows_output:
        say(sweep_name(jobs[0].snapshot))
    for job in jobs:
        if watcher.follows_output:
            watcher.announce(job.snapshot)
            for event in job._events():
                watcher.show(event)
        else:
            job.result()
            watcher.advance()


def _cancel(jobs: list[Job]) -> None:
    say("Cancelling.")
    unfinished = [job for job in jobs if job.snapshot.state != "done"]
    for job in reversed(unfinished):  # the waiting ones first, or each would start in its turn
        job.cancel()
    with suppress(StillRunning):
        for job in unfinished:
            job.result(timeout=_CANCEL_SECONDS)


def _artifacts(job: Job) -> dict[str, bytes]:
    return {artifact.name: job._artifact(artifact.name) for artifact in job.snapshot.artifacts}


@contextmanager
def _on_signal(handle: Callable[[], None]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda *_: handle()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
