"""The stored forms of a job, and the job document made from them."""

import hashlib
import itertools
import json
import zlib
from datetime import datetime, timezone

from pydantic import BaseModel, Json, JsonValue

from npuq.models.job import Event, Result, Waiting
from npuq.models.outcome import Finding, Outcome
from npuq.params import format_value
from npuq_base.findings import Code
from npuq_pool.plan import JobSpec

BRIEF_BYTES = 4096
"""A longer spec is abridged in lists, so that one user's data does not weigh on everyone's."""
PIECE_CHARACTERS = 16_384
"""The most in one event of a log, and so about what each of its readers holds."""
_BRIEF_VALUE, _BRIEF_NAMES = 100, 12


class Record(BaseModel):
    """What Python needs of the record that lifecycle.lua keeps. Times are in milliseconds."""

    id: str
    user: str
    state: str
    bundle: str
    route: str = ""
    attempts: int
    submitted: int
    started: int | None = None
    finished: int | None = None
    waited: int
    rehearsed: int | None = None
    lanes: list[str] = []
    sanitized: Json[Outcome] | None = None
    verdict: str | None = None
    summary: str | None = None
    gate: str | None = None
    lost_log: bool = False
    lost_artifacts: bool = False
    output_expired: bool = False


def abridged(spec: JobSpec) -> JobSpec:
    """A long value becomes the text that it starts with."""

    def cut(values: dict[str, JsonValue]) -> dict[str, JsonValue]:
        texts = {name: format_value(values[name]) for name in itertools.islice(values, _BRIEF_NAMES)}
        return {
            name[:_BRIEF_VALUE]: values[name] if len(text) <= _BRIEF_VALUE else f"{text[:_BRIEF_VALUE]}…"
            for name, text in texts.items()
        }

    changes = {name: cut(getattr(spec, name)) for name in ("params", "point", "options")}
    return spec.model_copy(update=changes | {"abridged": True})


def path_tag(path: str) -> str:
    return _tag("path", path)


def labels(spec: JobSpec) -> list[str]:
    return [f"{key}={value}" for key, value in spec.labels.items()]


def label_tag(label: str) -> str:
    """`label` is KEY=VALUE."""
    return _tag("label", label)


def series_tag(path: str, params: dict[str, JsonValue]) -> str:
    """The labelled jobs that ran one file with the same parameters."""
    return _tag("series", json.dumps([path, params], sort_keys=True))


def _tag(kind: str, text: str) -> str:
    return f"{kind}:{short_digest(text)}"


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, timezone.utc)


def pack_outcome(outcome: Outcome) -> bytes:
    return zlib.compress(outcome.model_dump_json(exclude_defaults=True).encode())


def pack_event(event: Event) -> bytes:
    text = f"L{event.text}" if event.type == "log" else f"S{event.stage}\n{event.text or ''}"
    return text.encode(errors="replace")


def unpack_event(stored: bytes) -> Event:
    text = stored[1:].decode(errors="replace")
    if stored.startswith(b"L"):
        return Event(type="log", text=text)
    stage, _, remark = text.partition("\n")
    return Event(type="stage", stage=stage, text=remark or None)


def make_result(record: Record, spec: JobSpec, packed_outcome: bytes | None, waiting: Waiting | None) -> Result:
    outcome = Outcome.model_validate_json(zlib.decompress(packed_outcome) if packed_outcome else "{}")
    timings = {"queued": record.waited / 1000} if record.state != "queued" else {}
    if record.rehearsed is not None:
        timings["rehearsal"] = record.rehearsed / 1000
    if record.state != "done" or record.lost_artifacts or record.output_expired:
        outcome.artifacts = []
    for kernel in outcome.kernels:
        if not any(artifact.name == kernel.source for artifact in outcome.artifacts):
            kernel.source = None
    fields = dict(outcome) | {
        "verdict": record.verdict,
        "summary": record.summary or outcome.summary,
        "findings": outcome.findings + _losses(record),
        "timings": timings | outcome.timings,
    }
    return Result(
        **fields,
        **spec.model_dump(exclude={"timeout"}),
        id=record.id,
        user=record.user,
        state=record.state,
        gate=record.gate,
        waiting=waiting,
        attempts=record.attempts,
        submitted_at=moment(record.submitted),
        started_at=moment(record.started) if record.started else None,
        finished_at=moment(record.finished) if record.finished else None,
    )


def _losses(record: Record) -> list[Finding]:
    if record.output_expired:
        message = "The log and the artifacts have expired, to make room for newer jobs."
        return [Finding(code=Code.OUTPUT_EXPIRED, severity="note", message=message)]
    lost = [
        (Code.LOG_DROPPED, "Part of the log was", record.lost_log),
        (Code.ARTIFACTS_DROPPED, "The artifacts were", record.lost_artifacts),
    ]
    return [
        Finding(code=code, severity="warning", message=f"{what} dropped, because the pool's Redis was nearly full.")
        for code, what, happened in lost
        if happened
    ]
