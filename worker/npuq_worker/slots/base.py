"""The loop that every slot runs, on a thread of its own."""

import logging
import threading
from abc import ABC, abstractmethod
from contextlib import suppress

from npuq.models.outcome import RanOn
from npuq_pool.errors import Unavailable
from npuq_pool.store.leases import Claimant, Lease, new_token
from npuq_worker.execution import Execution
from npuq_worker.host import Placement
from npuq_worker.sandbox import Sandbox
from npuq_worker.slots.context import Context
from npuq_worker.slots.reporter import RETRY_SECONDS, LeaseReporter

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
"""How often an idle slot asks for work unprompted, in case a wake-up was lost."""


class Slot(ABC):
    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self._context = context
        self._host = context.host
        self._woken = threading.Event()
        self._wakeup = context.wakeups.register(name, self.wake)
        self._token = new_token()
        self._sandboxes: dict[str, Sandbox] = {}

    @abstractmethod
    def _get_ready(self) -> bool:
        """Look after the slot between jobs. Returns whether it will take one."""

    @abstractmethod
    def _claimant(self) -> Claimant: ...

    @abstractmethod
    def _work(self, lease: Lease, reporter: LeaseReporter) -> None:
        """Run the job, and finish or release it."""

    def wake(self) -> None:
        self._woken.set()

    def run(self) -> None:
        try:
            while not self._context.draining.is_set():
                self._woken.clear()
                try:
                    if not self._take_turn():
                        self._woken.wait(_POLL_SECONDS)
                except Unavailable:
                    self._context.draining.wait(RETRY_SECONDS)
                except Exception:
                    logger.exception("the slot failed", extra={"slot": self.name})
                    self._context.draining.wait(_POLL_SECONDS)
            with suppress(Unavailable):
                if lease := self._context.store.leases.claim(self._claimant(), self._token, is_willing=False):
                    LeaseReporter(self._context, lease).release("interrupted", f"worker {self._host.name} stopped")
        finally:
            self._stop_sandboxes()

    def _take_turn(self) -> bool:
        is_willing = self._get_ready() and not self._context.draining.is_set()
        # The token changes only once a claim is known to have arrived, so that a repeated claim gets the same job.
        lease = self._context.store.leases.claim(self._claimant(), self._token, is_willing=is_willing)
        if lease is None:
            return False
        self._token = new_token()
        logger.info("job started", extra={"job": lease.job, "user": lease.user, "slot": self.name})
        with LeaseReporter(self._context, lease) as reporter:
            try:
                self._work(lease, reporter)
            except Exception as error:
                logger.exception("the job broke its slot", extra={"job": lease.job, "slot": self.name})
                reporter.release("failed", f"worker {self._host.name} met an internal error ({type(error).__name__})")
        return True

    def _sandbox(self, toolchain: str) -> Sandbox:
        """Ascend's driver gives a device to one sandbox at a time, so any other toolchain's is stopped first."""
        for name, sandbox in self._sandboxes.items():
            if name != toolchain:
                sandbox.stop()
        if toolchain not in self._sandboxes:
            self._sandboxes[toolchain] = self._host.sandbox(toolchain, self.name)
        return self._sandboxes[toolchain]

    def _stop_sandboxes(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.stop()

    def _finish(self, lease: Lease, reporter: LeaseReporter, execution: Execution, placement: Placement) -> None:
        outcome = execution.outcome
        fields = {"job": lease.job, "slot": self.name}
        if outcome.verdict == "cancelled" and self._context.quitting.is_set():
            reporter.release("interrupted", f"worker {self._host.name} stopped")
            logger.info("job handed back", extra=fields)
            return
        outcome.ran_on = outcome.ran_on or RanOn(kind=placement.kind, soc=placement.device.soc)
        outcome.ran_on.worker = self._host.name
        if reporter.finish(outcome, execution.artifacts, placement.device.family):
            logger.info("job finished", extra=fields | {"verdict": str(outcome.verdict)})
        else:
            logger.warning("result refused: the lease was lost", extra=fields)
