"""The two backends of the command: the pool, and this machine."""

import functools
import math
import os
import signal
import sys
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
from npuq.completion import as_completed
from npuq.errors import InvalidJob, Refused, StillRunning
from npuq.job import Job
from npuq.models.job import Result
from npuq.models.request import Options

OnFinish = Callable[[Result, Callable[[str], bytes]], None]
"""Gets a job's document as it ends, and what gives each artifact. Those of an early job may not outlast a late one."""

_CANCEL_SECONDS = 20
_PATIENCE_TO_CANCEL_SECONDS = 3


@dataclass(frozen=True)
class Order:
    path: str
    options: Options
    params: dict[str, JsonValue]
    axes: dict[str, list[JsonValue]] | None

    @property
    def count(self) -> int:
        return max(len(self.options.points), 1) * math.prod(map(len, (self.axes or {}).values()))


def submit_only(orders: list[Order]) -> list[Result]:
    return [job.snapshot for job in _submit(Client(), orders)]


def run_on_pool(orders: list[Order], watcher: Watcher, on_finish: OnFinish) -> list[Result]:
    client, jobs, interrupted = Client(), list[Job](), threading.Event()

    def interrupt() -> None:
        # A first signal waits for a submit under way, whose jobs could not be cancelled without their ids.
        if interrupted.is_set() or len(jobs) == sum(order.count for order in orders):
            raise KeyboardInterrupt
        interrupted.set()

    with _on_signal(interrupt):
        try:
            jobs += _submit(client, orders, interrupted)
            if interrupted.is_set():
                raise KeyboardInterrupt
            _watch(jobs, watcher, on_finish)
        except (KeyboardInterrupt, BrokenPipeError, InvalidJob, Refused) as reason:
            client._transport.patience = _PATIENCE_TO_CANCEL_SECONDS
            _cancel(jobs)
            if isinstance(reason, BrokenPipeError):  # Nobody reads on, as after `| head`.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            elif not (jobs and isinstance(reason, KeyboardInterrupt)):
                raise
    return [job.snapshot for job in jobs]


def run_here(orders: list[Order], watcher: Watcher, on_finish: OnFinish) -> list[Result]:
    backend = extras.load("npuq_worker.local.run:run_locally", extra="worker", command="run")
    builds = [functools.partial(build_submission, each.path, each.options, each.params, each.axes) for each in orders]
    cancelled, results = threading.Event(), []
    with _on_signal(cancelled.set):
        for result, artifacts in backend(builds, watcher.show, cancelled):
            results.append(result)
            on_finish(result, artifacts.__getitem__)
    return results


def _submit(client: Client, orders: list[Order], interrupted: threading.Event | None = None) -> Iterator[Job]:
    """At the limit on waiting jobs, the rest of a batch follows as its earlier jobs end."""
    earlier: list[Job] = []
    for order in orders:
        while not (interrupted and interrupted.is_set()):
            try:
                jobs = client._send(order.path, order.options, order.params, order.axes)
            except Refused as refusal:
                if refusal.status != 429 or not earlier:
                    raise
                with suppress(StillRunning):
                    earlier[0].result(timeout=1)
                    del earlier[0]
            else:
                earlier += jobs
                yield from jobs
                break


def _watch(jobs: list[Job], watcher: Watcher, on_finish: OnFinish) -> None:
    if watcher.follows_output:
        watcher.announce(jobs[0].snapshot)
        for event in jobs[0]._events():
            watcher.show(event)
    elif jobs[0].snapshot.sweep:
        say(sweep_name(jobs[0].snapshot))
    for job in as_completed(jobs):
        on_finish(job.snapshot, job._artifact)
        if not watcher.follows_output:
            watcher.advance()


def _cancel(jobs: list[Job]) -> None:
    if unfinished := [job for job in jobs if job.snapshot.state != "done"]:
        say("Cancelling.")
    for job in reversed(unfinished):  # the waiting ones first, or each would start in its turn
        job.cancel()
    with suppress(StillRunning):
        for job in unfinished:
            job.result(timeout=_CANCEL_SECONDS)


@contextmanager
def _on_signal(handle: Callable[[], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Else this is under nohup.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
