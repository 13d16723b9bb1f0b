"""Reports a running job to the store: renews the lease, relays the output and delivers the verdict."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TypeVar

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from npuq_pool.errors import Unavailable
from npuq_pool.store.leases import Claimant, Lease, Receipt, Standing, Why
from npuq_pool.store.records import PIECE_CHARACTERS
from npuq_worker.slots.context import Context
from npuq_worker.stages import Observer

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 0.25
_RENEWALS_PER_LEASE = 6
_BATCH_SECONDS = 0.02
"""The least time between two sends. A job shorter than this reaches Redis once, with its verdict."""


class LeaseReporter(Observer):
    """Speaks to Redis from a thread of its own, so that an outage holds up neither the job nor its timeout."""

    def __init__(self, context: Context, lease: Lease) -> None:
        self._context, self._lease = context, lease
        self._leases = context.store.leases
        self._standing: Standing = "held"
        self._stage = "running"
        self._news = threading.Event()
        self._closed = threading.Event()

        self._heard = threading.Lock()
        self._fresh: list[Event] = []
        self._outcome: Outcome | None = None

        # Once offered to Redis a batch must not change, since it may have arrived even though its reply did not.
        self._sending = threading.Lock()
        self._offered: list[Event] = []
        self._sent = 0
        self._is_ending = False

    def __enter__(self) -> "LeaseReporter":
        self._context.reporters.submit(self._keep_up)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._news.set()

    def stage(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._hear(Event(type="stage", stage=stage))

    def output(self, text: str) -> None:
        self._hear(Event(type="log", text=text))

    def progress(self, outcome: Outcome) -> None:
        with self._heard:
            self._outcome = outcome.model_copy(deep=True)
        self._news.set()

    def should_stop(self) -> bool:
        return self._standing != "held" or self._lease.job in self._context.cancelled or self._context.quitting.is_set()

    def finish(
        self, outcome: Outcome, artifacts: Mapping[str, bytes], family: str | None, offer: Claimant | None
    ) -> Receipt:
        """The verdict is refused if the job has gone to another worker."""
        events, sent = self._last_events()
        receipt = self._insist(
            lambda: self._leases.finish(self._lease, outcome, artifacts, events, sent, family, offer)
        )
        return receipt or Receipt.REFUSED

    def release(self, why: Why, remark: str, sanitized: Outcome | None = None) -> None:
        events, sent = self._last_events()
        self._insist(lambda: self._leases.release(self._lease, why, remark, events, sent, sanitized))

    def _hear(self, event: Event) -> None:
        with self._heard:
            self._fresh.append(event)
        self._news.set()

    def _offer_fresh(self) -> None:
        with self._heard:
            fresh, self._fresh = self._fresh, []
        for is_log, run in groupby(fresh, key=lambda event: event.type == "log"):
            events = list(run)
            if is_log:
                text, step = "".join(each.text or "" for each in events), PIECE_CHARACTERS
                events = [Event(type="log", text=text[start : start + step]) for start in range(0, len(text), step)]
            self._offered += events

    def _last_events(self) -> tuple[list[Event], int]:
        with self._sending:
            self._offer_fresh()
            self._is_ending = True
            return self._offered, self._sent

    def _keep_up(self) -> None:
        interval = self._context.store.settings.lease_seconds / _RENEWALS_PER_LEASE
        while self._standing != "lost" and not self._closed.wait(_BATCH_SECONDS):
            self._news.wait(interval)
            self._news.clear()
            if self._closed.is_set():
                return
            try:
                self._standing = self._renew()
            except Unavailable:
                self._closed.wait(RETRY_SECONDS)
                self._news.set()
            except Exception as error:  # The executor would keep it to itself.
                logger.error("could not renew the lease: %s", error, extra={"job": self._lease.job})
                self._standing = "lost"

    def _renew(self) -> Standing:
        with self._sending:
            if not self._is_ending:
                self._offer_fresh()
                outcome = self._outcome
                standing = self._leases.renew(self._lease, self._offered, self._sent, outcome)
                self._sent, self._offered = self._sent + len(self._offered), []
                with self._heard:
                    self._outcome = None if self._outcome is outcome else self._outcome
                return standing
        return self._leases.renew(self._lease)

    def _insist(self, call: Callable[[], T]) -> T | None:
        """Wait out an outage, for as long as the result can still count."""
        while True:
            try:
                return call()
            except Unavailable as error:
                if self._standing == "lost" or self._context.quitting.is_set():
                    logger.warning("could not report: %s", error, extra={"job": self._lease.job})
                    return None
                time.sleep(RETRY_SECONDS)
