"""Jobs as workers see them: claim, renew, finish and release. Only the holder of a lease can write to its job."""

import secrets
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from npuq.models.request import File
from npuq_pool.plan import JobSpec
from npuq_pool.settings import Settings
from npuq_pool.store.bundle import unpack
from npuq_pool.store.connection import Connection
from npuq_pool.store.records import Record, pack_event, pack_outcome
from npuq_pool.store.statistics import WAIT_BUCKETS, counts_of

Resource = Literal["npu", "emulator", "compiler"]
Why = Literal["sanitized", "rehearsed", "failed", "interrupted"]
Standing = Literal["held", "cancelled", "lost"]


class Receipt(IntEnum):
    """The store's answer to a verdict. The last two also answer an offer that came with it."""

    REFUSED = 0
    RECORDED = 1
    STANDING_BY = 2
    WOKEN = 3


@dataclass(frozen=True)
class Wakeup:
    """A Celery message, and the queue to put it on when there is work."""

    queue: str
    message: str


@dataclass(frozen=True)
class Claimant:
    """A slot that asks for work: a device, or a `compiler`, which rehearses jobs for its host's devices."""

    worker: str
    slot: str
    resource: Resource
    routes: Sequence[str]
    wakeup: Wakeup
    takes_unrehearsed: bool = False
    """For an NPU whose host cannot rehearse."""

    @property
    def lanes(self) -> list[str]:
        if self.resource == "compiler":
            return [f"rehearse+{route}" for route in self.routes]
        return [*self.routes, *(f"direct+{route}" for route in self.routes if self.takes_unrehearsed)]


@dataclass(frozen=True)
class Lease:
    job: str
    token: str
    """The fencing token: the store refuses a write that carries an older lease's."""
    user: str
    route: str
    spec: JobSpec
    bundle: bytes
    sanitized: Outcome | None = None
    """What the emulator found, for a job with `sanitize`."""

    def files(self) -> list[File]:
        return unpack(self.bundle)


def new_token() -> str:
    return secrets.token_hex(8)


def _wakeup_of(claimant: Claimant) -> dict[str, object]:
    return {"lanes": claimant.lanes, **vars(claimant.wakeup)}


class Leases:
    """Every call may be repeated after `Unavailable`. `sent` is how many events went before the ones given."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings

    def claim(self, claimant: Claimant, token: str, *, is_willing: bool = True) -> Lease | None:
        """Take the next job in fair order. If there is none, the slot is woken when one arrives.

        An unwilling slot is not woken again. Another is woken in its place, in case a job was meant for this one.
        """
        if not (reply := self._ask(claimant, token, is_willing=is_willing)):
            return None
        record, spec = Record.model_validate_json(reply[0]), JobSpec.model_validate_json(reply[1])
        return Lease(record.id, token, record.user, record.route, spec, reply[2], record.sanitized)

    def offer(self, claimant: Claimant, token: str, *, is_willing: bool = True) -> bool:
        """As `claim`, but where there is a job, the slot is only sent its wake-up. Returns whether it was."""
        return bool(self._ask(claimant, token, is_willing=is_willing, only_offers=True))

    def _ask(self, claimant: Claimant, token: str, **manner: bool) -> Any:
        return self._connection.run(
            "claim",
            lease={
                "slot": f"{claimant.worker}/{claimant.slot}",
                "resource": claimant.resource,
                "token": token,
                "length": round(self._settings.lease_seconds * 1000),
            },
            wakeup=_wakeup_of(claimant),
            wait_buckets=WAIT_BUCKETS,
            **manner,
        )

    def renew(
        self, lease: Lease, events: Sequence[Event] = (), sent: int = 0, outcome: Outcome | None = None
    ) -> Standing:
        blobs = [pack_outcome(outcome) if outcome else b"", *map(pack_event, events)]
        standing: Standing = self._connection.run("renew", *blobs, id=lease.job, token=lease.token, sent=sent).decode()
        return standing

    def finish(
        self,
        lease: Lease,
        outcome: Outcome,
        artifacts: Mapping[str, bytes] | None = None,
        events: Sequence[Event] = (),
        sent: int = 0,
        family: str | None = None,
        offer: Claimant | None = None,
    ) -> Receipt:
        """Record the verdict, unless the lease was lost. An `offer` that comes with it saves a round trip."""
        artifacts = artifacts or {}
        reply = self._connection.run(
            "finish",
            pack_outcome(outcome),
            *map(pack_event, events),
            *(zlib.compress(content, 1) for content in artifacts.values()),
            id=lease.job,
            token=lease.token,
            sent=sent,
            verdict=str(outcome.verdict),
            artifacts=list(artifacts),
            counts=counts_of(outcome),
            tag=family and f"device:{family}",
            wakeup=offer and _wakeup_of(offer),
        )
        return Receipt[reply.decode()]

    def release(
        self,
        lease: Lease,
        why: Why,
        remark: str,
        events: Sequence[Event] = (),
        sent: int = 0,
        sanitized: Outcome | None = None,
    ) -> None:
        """Put the job back in the queue. Only `failed` uses up one of its attempts."""
        self._connection.run(
            "release",
            *map(pack_event, events),
            id=lease.job,
            token=lease.token,
            sent=sent,
            why=why,
            remark=remark,
            sanitized=sanitized and sanitized.model_dump_json(exclude_defaults=True),
            max_attempts=self._settings.max_attempts,
        )

    def cancellations(self) -> Iterator[str]:
        """Block, and yield the id of each started job that is cancelled. Ends only by raising `Unavailable`."""
        return filter(None, self._connection.listen("cancels"))
