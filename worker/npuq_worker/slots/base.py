"""What every slot does. Celery's tasks run its jobs, and a thread of its own looks after it between them."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from npuq.models.outcome import RanOn
from npuq_pool.errors import Unavailable
from npuq_pool.routing import EMULATOR
from npuq_pool.store.leases import Claimant, Lease, Receipt, new_token
from npuq_worker.host import Placement
from npuq_worker.sandbox import Sandbox
from npuq_worker.slots.context import Context
from npuq_worker.slots.reporter import RETRY_SECONDS, LeaseReporter
from npuq_worker.stages import Execution

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
"""How often an idle slot offers itself again, and how long it waits for a message that was sent."""


class Slot(ABC):
    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self._context = context
        self._host = context.host
        self._woken = threading.Event()
        self._wakeup = context.message_for(name)
        self._turn = threading.Lock()
        self._has_joined = False
        self._sent_at: float | None = None
        """When the store said that it had sent a message, until one arrives."""
        self._owes_offer = False
        """From a message's arrival until the slot has left the next one in the store."""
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
        self._has_joined = True
        try:
            while not self._context.draining.is_set():
                self._woken.clear()
                with self._turn:
                    self._guarded(self._stand_by)
                self._woken.wait(_POLL_SECONDS)
        finally:
            with self._turn:
                self._has_joined = False
                with suppress(Unavailable):
                    if lease := self._context.store.leases.claim(self._claimant(), self._token, is_willing=False):
                        LeaseReporter(self._context, lease).release("interrupted", f"worker {self._host.name} stopped")
                self._stop_sandboxes()

    def answer(self, on_claim: Callable[[Lease], None]) -> str | None:
        """A message has come. One that finds the slot at work was sent twice."""
        self._sent_at = None
        if not self._turn.acquire(timeout=_POLL_SECONDS):
            return None
        try:
            self._sent_at, self._owes_offer = None, True
            self._wakeup = self._context.message_for(self.name)
            job = self._guarded(lambda: self._take_turn(on_claim)) if self._has_joined else None
            if self._has_joined and self._owes_offer:
                self._guarded(self._offer)
            return job
        finally:
            self._owes_offer = False
            self._turn.release()

    def _guarded(self, step: Callable[[], str | None]) -> str | None:
        try:
            return step()
        except Unavailable:
            self._context.draining.wait(RETRY_SECONDS)
            self.wake()
        except Exception:
            logger.exception("the slot failed", extra={"slot": self.name})
            self._context.draining.wait(_POLL_SECONDS)
        return None

    def _stand_by(self) -> None:
        """While Celery hears nothing, as when Redis is full, jobs must still run: only that makes room again."""
        if self._sent_at is not None and time.monotonic() < self._sent_at + _POLL_SECONDS:
            return
        if self._sent_at is not None:
            logger.warning("a message did not arrive, so the slot works without Celery", extra={"slot": self.name})
            self._context.missed_a_message.set()
            while self._sent_at is not None and self._take_turn(lambda lease: None):
                pass
        self._offer()

    def _is_willing(self) -> bool:
        return not self._context.draining.is_set() and self._get_ready() and not self._context.draining.is_set()

    def _offer(self) -> None:
        is_willing = self._is_willing()
        is_sent = self._context.store.leases.offer(self._claimant(), self._token, is_willing=is_willing)
        self._sent_at = time.monotonic() if is_sent else None

    def _take_turn(self, on_claim: Callable[[Lease], None]) -> str | None:
        is_willing = self._is_willing()
        # The token changes only once a claim is known to have arrived, so that a repeated claim gets the same job.
        lease = self._context.store.leases.claim(self._claimant(), self._token, is_willing=is_willing)
        if lease is None:
            self._owes_offer = False  # A claim that gets no job has made the offer.
            return None
        self._token = new_token()
        logger.info("job started", extra={"job": lease.job, "user": lease.user, "slot": self.name})
        with LeaseReporter(self._context, lease) as reporter:
            try:
                on_claim(lease)
                self._work(lease, reporter)
            except Exception as error:
                logger.exception("the job broke its slot", extra={"job": lease.job, "slot": self.name})
                reporter.release("failed", f"worker {self._host.name} met an internal error ({type(error).__name__})")
        return lease.job

    def _sandbox(self, toolchain: str) -> Sandbox:
        """Ascend's driver gives a device to one sandbox at a time, so any other toolchain's is stopped first."""
        for name, sandbox in self._sandboxes.items():
            if name != toolchain and EMULATOR not in self._sandboxes:
                sandbox.stop()
        if toolchain not in self._sandboxes:
            self._sandboxes[toolchain] = self._host.sandbox(toolchain, self.name)
        return self._sandboxes[toolchain]

    def _stop_sandboxes(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.stop()

    def _finish(
        self, lease: Lease, reporter: LeaseReporter, execution: Execution, placement: Placement, is_ready: bool = False
    ) -> None:
        """A slot that `is_ready` needs no care before its next job, so it asks for that one as it ends this one."""
        outcome = execution.outcome
        fields = {"job": lease.job, "slot": self.name}
        if outcome.verdict == "cancelled" and self._context.quitting.is_set():
            reporter.release("interrupted", f"worker {self._host.name} stopped")
            logger.info("job handed back", extra=fields)
            return
        outcome.ran_on = outcome.ran_on or RanOn(kind=placement.kind, soc=placement.device.soc)
        outcome.ran_on.worker = self._host.name
        offer = self._claimant() if is_ready and self._owes_offer else None
        receipt = reporter.finish(outcome, execution.artifacts, placement.device.family, offer)
        if receipt in (Receipt.STANDING_BY, Receipt.WOKEN):
            self._owes_offer, self._sent_at = False, time.monotonic() if receipt is Receipt.WOKEN else None
        if receipt:
            logger.info("job finished", extra=fields | {"verdict": str(outcome.verdict)})
        else:
            logger.warning("result refused: the lease was lost", extra=fields)
