"""Waits for many jobs at once. One thread asks for all of a client's, over one connection."""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import suppress

from npuq.errors import NotFound, StillRunning
from npuq.job import Job
from npuq.models.job import MAX_IDS, JobPage, Result
from npuq.transport import Transport

_WAIT_SECONDS = 0.5
"""A job that joins the others is first asked for after at most this long."""

_lock = threading.Lock()
_awaited: dict[Transport, dict["futures.Future[Result]", Job]] = {}


def as_completed(jobs: Iterable[Job], timeout: float | None = None) -> Iterator[Job]:
    """Yield each job as it ends, with its result in `snapshot`. Raises `StillRunning` after `timeout` seconds."""
    pending = {future_of(job): job for job in dict.fromkeys(jobs)}
    try:
        for future in futures.as_completed(list(pending), timeout):
            future.result()
            yield pending.pop(future)
    except futures.TimeoutError:
        raise StillRunning(f"{len(pending):,} of the jobs have not ended after {timeout:g} s.") from None
    finally:
        for future in pending:
            future.cancel()


def future_of(job: Job) -> "futures.Future[Result]":
    """Cancelling it ends the wait, and not the job."""
    future: futures.Future[Result] = futures.Future()
    if job.snapshot.state == "done":
        future.set_result(job.snapshot)
        return future
    with _lock:
        if job._transport not in _awaited:
            threading.Thread(target=_follow, args=[job._transport], name="npuq", daemon=True).start()
        _awaited.setdefault(job._transport, {})[future] = job
    return future


def _follow(transport: Transport) -> None:
    while True:
        with _lock:
            pending = _awaited[transport] = {each: job for each, job in _awaited[transport].items() if not each.done()}
            if not (waits := list(pending.items())):
                del _awaited[transport]
                return
        for start in range(0, len(waits), MAX_IDS):
            batch = dict(waits[start : start + MAX_IDS])
            try:
                _ask(transport, batch, _WAIT_SECONDS if start == 0 else 0)
            except Exception as error:
                for future in batch:
                    _settle(future, error)


def _ask(transport: Transport, batch: dict["futures.Future[Result]", Job], wait: float) -> None:
    query = {"id": [job.id for job in batch.values()], "wait": wait}
    try:
        results = {each.id: each for each in transport.document(JobPage, "GET", "/results", params=query).jobs}
    except NotFound:  # One of them is gone, or the service is older than this route.
        _ask_for_each(batch)
        time.sleep(wait)
        return
    for future, job in batch.items():
        if job.id in results:
            job.snapshot = results[job.id]
            _settle(future, job.snapshot)


def _ask_for_each(batch: dict["futures.Future[Result]", Job]) -> None:
    for future, job in batch.items():
        try:
            if job.status().state == "done":
                _settle(future, job.snapshot)
        except NotFound as error:
            _settle(future, error)


def _settle(future: "futures.Future[Result]", outcome: Result | Exception) -> None:
    with suppress(futures.InvalidStateError):  # Its caller has stopped waiting.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
