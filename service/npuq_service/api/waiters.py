"""Callers who wait on a job. One subscription to Redis wakes them all, so none of them polls or holds a connection."""

import socket
import threading
import time
from dataclasses import dataclass, field

from flask import request
from werkzeug.exceptions import TooManyRequests

from npuq_pool.errors import Unavailable
from npuq_pool.store.jobs import Jobs

_RECONNECT_SECONDS = 0.25
_HANG_UP_SECONDS = 2


@dataclass(eq=False)
class Waiter:
    """Join first, then read the job, then `sleep`: a change in between is not missed."""

    jobs: set[str]
    wants_output: bool
    is_admitted: bool
    woken: threading.Event = field(default_factory=threading.Event)

    def sleep(self, seconds: float) -> bool:
        """Until the job changes, or for so long. False if the caller has hung up, and its place should come free."""
        deadline = time.monotonic() + seconds
        while not self.woken.wait(min(deadline - time.monotonic(), _HANG_UP_SECONDS)):
            if _has_hung_up():
                return False
            if time.monotonic() >= deadline:
                return True
        self.woken.clear()
        return True


def _has_hung_up() -> bool:
    connection: socket.socket | None = request.environ.get("gunicorn.socket")
    try:
        return connection is not None and not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


class Waiters:
    def __init__(self, jobs: Jobs, limit: int) -> None:
        self._jobs = jobs
        self._limit = limit
        self._lock = threading.Lock()
        self._by_job: dict[str, set[Waiter]] = {}
        self._stopping = threading.Event()
        self.count = 0

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        threading.Thread(target=self._listen, name="changes", daemon=True).start()

    def stop(self) -> None:
        """Send everyone away. Clients come back by themselves, to this service or to another."""
        self._stopping.set()
        self._wake_all()

    def join(self, *jobs: str, wants_output: bool) -> Waiter:
        """It never refuses, since the job may have ended already. Before sleeping, call `require_place`."""
        with self._lock:
            waiter = Waiter(set(jobs), wants_output, is_admitted=self.count < self._limit)
            for job in waiter.jobs:
                self._by_job.setdefault(job, set()).add(waiter)
            self.count += waiter.is_admitted
        return waiter

    def require_place(self, waiter: Waiter) -> None:
        if not waiter.is_admitted:
            raise TooManyRequests(
                f"The service is at its limit of {self._limit:,} waiting connections (NPUQ_MAX_WAITERS)."
            )

    def leave(self, waiter: Waiter) -> None:
        with self._lock:
            self.count -= waiter.is_admitted
            for job in waiter.jobs:
                self._by_job[job].remove(waiter)
                if not self._by_job[job]:
                    del self._by_job[job]

    def _listen(self) -> None:
        while not self.is_stopping:
            try:
                for change in self._jobs.changes():
                    if self.is_stopping:
                        return
                    if change:
                        self._wake(*change)
                    else:
                        self._wake_all()
            except Unavailable:  # housekeeping logs the outage
                self._stopping.wait(_RECONNECT_SECONDS)

    def _wake(self, job: str, is_done: bool) -> None:
        with self._lock:
            for waiter in self._by_job.get(job, ()):
                if is_done or waiter.wants_output:
                    waiter.woken.set()

    def _wake_all(self) -> None:
        with self._lock:
            for waiters in self._by_job.values():
                for waiter in waiters:
                    waiter.woken.set()
