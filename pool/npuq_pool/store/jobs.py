"""Jobs as their owners see them: submit, read, list and cancel."""

from __future__ import annotations

import builtins
import copy
import itertools
import logging
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from npuq.comparison import same_chip
from npuq.formatting import soc_of
from npuq.models.job import Event, JobPage, Result, Waiting
from npuq.models.request import File, Options, Submission, SweepSubmission
from npuq_pool.errors import Conflict, Missing, Rejected
from npuq_pool.plan import JobSpec
from npuq_pool.routing import refusal
from npuq_pool.settings import Settings
from npuq_pool.store import submitting
from npuq_pool.store.bundle import unpack
from npuq_pool.store.connection import Connection, key
from npuq_pool.store.pool import Pool
from npuq_pool.store.privacy import Mask
from npuq_pool.store.records import (
    BRIEF_BYTES,
    PIECE_CHARACTERS,
    Record,
    abridged,
    label_tag,
    make_result,
    path_tag,
    series_tag,
    unpack_event,
)

logger = logging.getLogger(__name__)

_ROUNDS_FOR_PARTS = 10
"""No index helps with a part of a name. A round reads up to 2,000 jobs."""
_EVENTS_AT_ONCE = 64


@dataclass(frozen=True)
class Feed:
    events: list[tuple[int, Event]]
    """Each with its id. Ids count from 1 with no gap, and `done` is the last."""
    waiting: Waiting | None
    """Set while the job is queued. It changes with no event."""
    has_more: bool
    is_done: bool


def _no_job(job_id: str) -> Missing:
    return Missing(f"There is no job {job_id[:40]!r}. Finished jobs expire after a while.")


class Jobs:
    def __init__(self, connection: Connection, pool: Pool, settings: Settings) -> None:
        self._connection = connection
        self._pool = pool
        self._settings = settings
        self._reader: str | None = None

    def seen_by(self, user: str) -> Jobs:
        """The same jobs, less the `--env` values of all but this user's."""
        seen = copy.copy(self)
        seen._reader = user
        return seen

    def submit(self, user: str, submission: Submission, idempotency_key: str | None = None) -> Result:
        return self._store(user, submission, idempotency_key)[0]

    def sweep(self, user: str, sweep: SweepSubmission, idempotency_key: str | None = None) -> builtins.list[Result]:
        """Store a job for each point, all or none."""
        return self._store(user, sweep, idempotency_key)

    def get(self, job_id: str) -> Result:
        return self._found(job_id, self._connection.run("get", id=job_id))

    def results(self, ids: Sequence[str]) -> builtins.list[Result]:
        """Those of the jobs that are done."""
        views = self._connection.run("results", ids=ids)
        if isinstance(views, bytes):
            raise _no_job(views.decode())
        return [self._result(view) for view in views]

    def cancel(self, job_id: str, by: str) -> Result:
        """A started job keeps its state until its processes are dead. A finished one is left as it is."""
        return self._found(job_id, self._connection.run("cancel", id=job_id, summary=f"Cancelled by {by}."))

    def delete(self, job_id: str) -> None:
        if not (state := self._connection.run("delete", id=job_id)):
            raise _no_job(job_id)
        if state != b"done":
            raise Conflict(f"Job {job_id} is still {state.decode()}. Cancel it first.")
        logger.info("job deleted", extra={"job": job_id})

    def list(
        self,
        *,
        user: str | None = None,
        verdict: str | None = None,
        state: str | None = None,
        device: str | None = None,
        path: str | None = None,
        sweep: str | None = None,
        label: Sequence[str] = (),
        limit: int = 50,
        cursor: str | None = None,
        loosely: bool = False,
    ) -> JobPage:
        """Newest first. `path` is a job's whole path or its file's name; `device` is a kind or a family.

        `loosely` takes a `path` or a `user` that no job has as a part of one. The page may then end early.
        So it may for the start of a commit.
        """
        if cursor and not re.fullmatch(r"[0-9]{1,14}", cursor):
            raise Rejected("That cursor is not the `next` of any page.")
        parts = {}
        if loosely and user and not self._has_any(f"user:{user}"):
            parts["user"], user = user, None
        if loosely and path and not self._has_any(path_tag(path)):
            parts["path"], path = path, None
        for each in label:
            if re.fullmatch("commit=[0-9a-f]{4,39}", each) and not self._has_any(label_tag(each)):
                parts["commit"], label = each.partition("=")[2], [other for other in label if other != each]
        filters = {"user": user, "verdict": verdict, "state": state, "device": device, "sweep": sweep}
        tags = [f"{name}:{value}" for name, value in filters.items() if value] + ([path_tag(path)] if path else [])
        if user and verdict:
            tags[:2] = ["/".join(tags[:2])]
        return self.tagged([*tags, *map(label_tag, label)], limit, cursor, is_brief=not sweep, parts=parts)

    def history(self, job: Result, label: Sequence[str], limit: int) -> builtins.list[Result]:
        """The latest labelled jobs that ran its file with its parameters on its chip, oldest first.

        They are of its repository. Where a job names none, they are its user's.
        """
        tags = [series_tag(job.path, job.params), f"device:{job.ran_on.kind if job.ran_on else ''}", "state:done"]

        def latest(whose: str) -> builtins.list[Result]:
            return self.tagged([*tags, whose, *map(label_tag, label)], limit, None, is_brief=True).jobs

        found = latest(label_tag(f"repository={job.labels['repository']}")) if "repository" in job.labels else []
        found += [each for each in latest(f"user:{job.user}") if "repository" not in each.labels]
        found = sorted(found, key=lambda each: each.submitted_at, reverse=True)[:limit]
        return [each for each in reversed(found) if same_chip(each, job) or not soc_of(each)]

    def _has_any(self, tag: str) -> bool:
        with self._connection.client() as client:
            return bool(client.exists(key(f"index:{tag}")))

    def tagged(
        self,
        tags: builtins.list[str],
        limit: int,
        cursor: str | None,
        is_brief: bool = False,
        parts: dict[str, str] | None = None,
    ) -> JobPage:
        jobs: builtins.list[Result] = []
        position = int(cursor) if cursor else None
        asked = {"tags": tags or ["all"], "is_brief": is_brief, "parts": parts or {}}
        # The script bounds its own work, so as not to hold Redis up.
        for _ in range(_ROUNDS_FOR_PARTS) if parts else itertools.count():
            views, position = self._connection.run("list", **asked, limit=limit - len(jobs), start=position)
            jobs += [self._result(view, is_brief) for view in views]
            if position is None or len(jobs) == limit:
                break
        return JobPage(jobs=jobs, next=None if position is None else str(position))

    def waiting(self, limit: int = 50) -> tuple[builtins.list[Result], int]:
        """The first waiting jobs, in about the order in which they will start, and how many wait in all."""
        views, total = self._connection.run("waiting", limit=limit)
        jobs = [self._result(view, is_brief=True) for view in views]
        return sorted(jobs, key=lambda job: (job.waiting and job.waiting.place) or 0), total

    def events(self, job_id: str, after: int = 0, limit: int = 64) -> Feed:
        """The events whose ids are above `after`. It does not wait for any: see `changes`."""
        after = min(max(after, 0), 2**31)
        reply = self._connection.run("events", id=job_id, after=after, limit=limit, bytes=PIECE_CHARACTERS)
        if not reply:
            raise _no_job(job_id)
        stored, total, state, view = reply
        events = list(enumerate(map(unpack_event, stored), start=after + 1))
        if any(event.type == "log" for _, event in events) and (mask := self._mask(job_id)):
            self._mask_log(job_id, events, mask)
        job = self._result(view) if view else None
        has_more = after + len(stored) < total
        if job and job.state == "done" and not has_more:
            events.append((total + 1, Event(type="done", job=job)))
        return Feed(events, job.waiting if job else None, has_more, state == b"done")

    def changes(self) -> Iterator[tuple[str, bool] | None]:
        """Block, and yield the id of each job that has new events, and whether it is done.

        None comes first, and after each reconnection: any job may have changed. Ends only by raising `Unavailable`.
        """
        for message in self._connection.listen("changes"):
            yield None if message is None else (message.split()[0], message.endswith(" done"))

    def log(self, job_id: str, last: float = math.inf) -> tuple[str, int]:
        """The output so far, or at least its `last` characters, and the id of the last event that it covers."""
        events, text = key(f"events:{job_id}"), ""
        with self._connection.client() as client:
            if not client.exists(key(f"job:{job_id}")):
                raise _no_job(job_id)
            for end in range(total := client.llen(events), 0, -_EVENTS_AT_ONCE):
                stored = client.lrange(events, max(end - _EVENTS_AT_ONCE, 0), end - 1)
                text = "".join(event.text or "" for event in map(unpack_event, stored) if event.type == "log") + text
                if len(text) > last:
                    break
        return self._mask(job_id).piece(text), total

    def log_pieces(self, job_id: str) -> Iterator[str]:
        """The same text, with no more than a piece of it in memory. A missing job raises at once."""

        def pieces(feed: Feed) -> Iterator[str]:
            while True:
                yield "".join(event.text or "" for _, event in feed.events if event.type == "log")
                if not feed.has_more:
                    return
                feed = self.events(job_id, feed.events[-1][0])

        return pieces(self.events(job_id))

    def artifact(self, job_id: str, name: str) -> bytes:
        with self._connection.client() as client:
            stored = client.hget(key(f"artifacts:{job_id}"), name.encode(errors="replace"))
        if stored is None:
            self.get(job_id)
            raise Missing(f"Job {job_id} has no artifact {name[:200]!r}.")
        return self._mask(job_id).content(zlib.decompress(stored))

    def files(self, job_id: str) -> builtins.list[File]:
        with self._connection.client() as client:
            record = client.get(key(f"job:{job_id}"))
            bundle = record and client.hget(key(f"bundle:{Record.model_validate_json(record).bundle}"), "files")
        if not bundle:
            raise _no_job(job_id)
        return unpack(bundle)

    def submission(self, job_id: str) -> Submission:
        """The request that would run this job again. Another user's comes without its variables."""
        job = self.get(job_id)
        options = Options.model_validate(job.options | ({"env": {}} if self._is_others(job.user) else {}))
        return Submission(path=job.path, files=self.files(job_id), params=job.params, options=options)

    def _store(self, user: str, submission: Submission, idempotency_key: str | None) -> builtins.list[Result]:
        blobs, arguments = submitting.prepare(user, submission, idempotency_key, self._settings)
        status, *details = self._connection.run("submit", *blobs, **arguments)
        if status == b"no_route":
            hosts = [
                (device, worker.toolchains) for worker in self._pool.workers().workers for device in worker.devices
            ]
            raise refusal(details[0].decode(), hosts, options=submission.options.model_dump(exclude_defaults=True))
        if status not in (b"created", b"repeated"):
            raise submitting.error_for(status.decode(), self._settings)
        jobs = [self._result(view) for view in details[0]]
        if status == b"created":
            for job in jobs:
                logger.info("job submitted", extra={"job": job.id, "user": user})
        return jobs

    def _found(self, job_id: str, view: Any) -> Result:
        if not view:
            raise _no_job(job_id)
        return self._result(view)

    def _result(self, view: Any, is_brief: bool = False) -> Result:
        stored, spec, outcome, place = view
        record = Record.model_validate_json(stored)
        waiting = Waiting(place=place, reason=self._pool.why_waiting(record)) if place else None
        asked = JobSpec.model_validate_json(spec)
        job = make_result(record, abridged(asked) if is_brief and len(spec) > BRIEF_BYTES else asked, outcome, waiting)
        if not self._is_others(record.user):
            return job
        return (self._mask(job.id) if asked.abridged else Mask(asked.options)).job(job)

    def _is_others(self, owner: str) -> bool:
        return self._reader not in (None, owner)

    def _mask(self, job_id: str) -> Mask:
        if self._reader is None:
            return Mask({})
        with self._connection.client() as client:
            record, spec = client.mget(key(f"job:{job_id}"), key(f"spec:{job_id}"))
        if not record:
            raise _no_job(job_id)
        is_others = self._is_others(Record.model_validate_json(record).user)
        return Mask(JobSpec.model_validate_json(spec).options if is_others else {})

    def _mask_log(self, job_id: str, events: builtins.list[tuple[int, Event]], mask: Mask) -> None:
        """A value may lie across two events, so the neighbours are read too."""
        first, last = events[0][0], events[-1][0]
        with self._connection.client() as client:
            stored = client.lrange(key(f"events:{job_id}"), start := max(first - 2, 0), last)
        texts = [(each.text or "") * (each.type == "log") for each in map(unpack_event, stored)]
        for number, event in events:
            if event.type == "log":
                before, after = "".join(texts[: number - 1 - start]), "".join(texts[number - start :])
                event.text = mask.piece(event.text or "", before[-mask.reach :], after[: mask.reach])
