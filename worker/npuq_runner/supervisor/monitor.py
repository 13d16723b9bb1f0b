"""Sees one job's processes from their start to their end, relaying what they write."""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from npuq_base import protocol
from npuq_base.protocol import Limits
from npuq_runner.supervisor import accounts, processes
from npuq_runner.supervisor.accounts import Account
from npuq_runner.supervisor.channel import Channel
from npuq_runner.supervisor.folders import JobFolder
from npuq_runner.supervisor.log import BoundedLog
from npuq_runner.supervisor.warm import WarmParent
from npuq_runner.supervisor.watchdog import Watchdog

_READ_BYTES = 1 << 16
_STACK_BYTES = 1 << 18
_PATROL_SECONDS = 0.1
_DUMP_SECONDS = 1.0
_GLIMPSE_SECONDS = 5.0


class JobMonitor:
    def __init__(
        self, worker: Channel, parent: WarmParent, pid: int, account: Account, folder: JobFolder, limits: Limits
    ) -> None:
        self._worker, self._parent, self._pid = worker, parent, pid
        self._account, self._folder, self._limits = account, folder, limits
        self._log = BoundedLog(limits.log_bytes)
        self._event_room = limits.event_bytes
        self.watchdog = Watchdog(limits, parent.pid, folder.path, account)
        self._pipes: dict[int, Callable[[bytes], None]] = {}
        self._poll = select.poll()
        self._alarms: dict[Callable[[], None], float] = {}
        self._empty = False
        self.status: int | None = None
        """The exit status of the job's first process; negative for a signal."""
        self.stopped_for: str | None = None
        self.stacks = b""

    def run(self, timeout: float, parcels: list[int]) -> None:
        """Returns once all of the job's processes are dead and all that they wrote is relayed."""
        try:
            self._launch(parcels)
            while not self._empty:
                self._step(timeout)
            for pipe, relay in self._pipes.items():
                with suppress(BlockingIOError):
                    while data := os.read(pipe, _READ_BYTES):
                        relay(data)
        finally:
            for pipe in self._pipes:
                os.close(pipe)
        self._send_output(self._log.close())

    def _launch(self, parcels: list[int]) -> None:
        theirs = []
        for relay in (self._relay_output, self._relay_events, self._keep_stacks):
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self._pipes[reading] = relay
            theirs.append(writing)
        for source in (*self._pipes, self._worker.fileno(), self._parent.fileno()):
            self._poll.register(source, select.POLLIN)
        self._parent.send({"folder": str(self._folder.path), "uid": self._account.uid}, theirs + parcels)
        for writing in theirs:
            os.close(writing)
        self._after(_PATROL_SECONDS, self._patrol)
        self._after(_GLIMPSE_SECONDS, self._glimpse)

    def _step(self, timeout: float) -> None:
        wait = min(self._alarms.values(), default=time.monotonic() + 1) - time.monotonic()
        for source, _ in self._poll.poll(min(max(wait, 0), 1) * 1000):
            if source == self._parent.fileno():
                self._hear_parent(timeout)
            elif source == self._worker.fileno():
                if self._worker.receive()[0] == protocol.STOP:
                    self._stop("cancel")
            elif data := os.read(source, _READ_BYTES):
                self._pipes[source](data)
            else:
                self._poll.unregister(source)
        for alarm, due in list(self._alarms.items()):
            if due <= time.monotonic() and not self._empty:
                del self._alarms[alarm]
                alarm()

    def _after(self, seconds: float, alarm: Callable[[], None]) -> None:
        self._alarms[alarm] = time.monotonic() + seconds

    def _hear_parent(self, timeout: float) -> None:
        message = self._parent.receive()
        if message["type"] == "started":
            self._worker.send(protocol.STARTED)
            self._after(timeout, lambda: self._stop("timeout"))
        elif message["type"] == "exited":
            self.status = message["status"]
            self._alarms.clear()
            if message["survivors"]:
                self._kill()
        else:
            self._empty = True

    def _relay_output(self, data: bytes) -> None:
        self._send_output(self._log.add(data))

    def _glimpse(self) -> None:
        self._send_output(self._log.glimpse())
        self._after(_GLIMPSE_SECONDS, self._glimpse)

    def _send_output(self, text: bytes) -> None:
        if text:
            self._worker.send(protocol.OUTPUT, text)

    def _relay_events(self, data: bytes) -> None:
        self._event_room -= len(data)
        if self._event_room >= 0:
            self._worker.send(protocol.EVENTS, data)
        else:
            self._stop("events")
            self.stopped_for = self.stopped_for or "events"  # Also when it has exited already.

    def _keep_stacks(self, data: bytes) -> None:
        self.stacks = (self.stacks + data)[:_STACK_BYTES]

    def _patrol(self) -> None:
        began = time.thread_time()
        if limit := self.watchdog.broken_limit():
            self._stop(limit, grace=_DUMP_SECONDS / 10)
        else:
            # On a host with thousands of processes, looking takes a while.
            self._after(max(_PATROL_SECONDS, 20 * (time.thread_time() - began)), self._patrol)

    def _stop(self, reason: str, grace: float | None = None) -> None:
        if self.stopped_for or self.status is not None:
            return
        self.stopped_for = reason
        processes.send_signal(-self._pid, signal.SIGTERM)
        self._after(self._limits.grace_seconds if grace is None else grace, self._abort)

    def _abort(self) -> None:
        """The job has a handler of its own for SIGTERM, so it has yet to say where it stands."""
        processes.send_signal(self._pid, signal.SIGABRT)
        self._after(_DUMP_SECONDS, self._kill)

    def _kill(self) -> None:
        accounts.kill_all(self._account)
        processes.send_signal(-self._pid, signal.SIGKILL)
        processes.kill_descendants(self._parent.pid)
        self._after(_PATROL_SECONDS / 10, self._kill)
