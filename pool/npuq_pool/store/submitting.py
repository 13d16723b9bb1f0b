"""Turns a submission into the arguments of submit.lua, and that script's refusals into errors."""

import hashlib
from pathlib import PurePosixPath
from typing import Any

from npuq.formatting import size
from npuq.models.gate import GateState
from npuq.models.request import Submission
from npuq_base.chips import FAMILIES, emulated_family
from npuq_pool.errors import Conflict, Full, OverQuota, StoreError
from npuq_pool.plan import JobSpec, new_id, plan
from npuq_pool.routing import EMULATOR, route_for
from npuq_pool.settings import Settings
from npuq_pool.store.bundle import pack
from npuq_pool.store.records import BRIEF_BYTES, abridged, label_tag, labels, path_tag, series_tag

_IDEMPOTENCY_SECONDS = 24 * 3600
_LONGEST_QUEUE_TIMEOUT = 1e9


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def prepare(
    user: str, submission: Submission, idempotency_key: str | None, settings: Settings
) -> tuple[list[bytes], dict[str, Any]]:
    specs, options = plan(submission, settings), submission.options
    bundle = pack(submission.all_files())
    job = {"user": user, "bundle": _digest(bundle), "priority": options.priority}
    if options.baseline:
        job["gate"] = GateState.PENDING.value
    if options.queue_timeout:
        job["queue_timeout"] = round(min(options.queue_timeout, _LONGEST_QUEUE_TIMEOUT) * 1000)
    stored = {new_id(): spec.model_dump_json(exclude_defaults=True).encode() for spec in specs}
    large = {id: spec for id, spec in zip(stored, specs, strict=True) if len(stored[id]) > BRIEF_BYTES}
    arguments = {
        "ids": list(stored),
        "briefs": {id: abridged(spec).model_dump_json(exclude_defaults=True) for id, spec in large.items()},
        "job": job,
        "series": [series_tag(spec.path, spec.params) for spec in specs if spec.labels],
        "with_npu": _route(specs[0], knows_npu=True),
        "without_npu": _route(specs[0], knows_npu=False),
        "max_jobs": settings.max_waiting_jobs,
        "max_user_bytes": settings.max_user_waiting_bytes,
        "max_pool_bytes": settings.max_pool_waiting_bytes,
    }
    if idempotency_key:
        request = submission.model_dump_json(exclude={"source", "files"})
        arguments["idempotency"] = {
            "key": f"idempotency:{user}/{_digest(idempotency_key.encode(errors='replace'))}",
            "fingerprint": _digest(f"{job['bundle']}{request}".encode())[:16],
            "seconds": _IDEMPOTENCY_SECONDS,
        }
    return [bundle, *stored.values()], arguments


def _route(spec: JobSpec, knows_npu: bool) -> dict[str, object]:
    """A route, with the tags under which a job that takes it is listed."""
    device = spec.device
    route = route_for(device, spec.dialect, knows_npu)
    kind = "cpu" if device == "cpu" else EMULATOR if route == EMULATOR else "npu"
    tags = {
        f"device:{kind}",
        path_tag(spec.path),
        path_tag(PurePosixPath(spec.path).name),
        *map(label_tag, labels(spec)),
    }
    if device in FAMILIES:
        tags.add(f"device:{device}")
    if kind == EMULATOR:
        tags.add(f"device:{emulated_family(str(spec.options.get('soc', '')), spec.dialect).name}")
    if spec.sweep:
        tags.add(f"sweep:{spec.sweep}")
    sanitizer = {"sanitizer": EMULATOR} if kind == "npu" and "sanitize" in spec.options else {}
    return {"name": route, "tags": sorted(tags), **sanitizer}


def error_for(status: str, settings: Settings) -> StoreError:
    later = "Wait for some to finish, or cancel some."
    match status:
        case "conflict":
            return Conflict("This Idempotency-Key was used before, for a different request.")
        case "user_jobs":
            limit = f"{settings.max_waiting_jobs:,} waiting jobs (NPUQ_MAX_WAITING_JOBS)"
            return OverQuota(f"That would take you past the limit of {limit}. {later}")
        case "user_bytes":
            limit = f"{size(settings.max_user_waiting_bytes)} (NPUQ_MAX_USER_WAITING_BYTES)"
            return OverQuota(f"That would take your unfinished jobs past the limit of {limit}. {later}")
        case "pool_bytes":
            limit = f"{size(settings.max_pool_waiting_bytes)} (NPUQ_MAX_POOL_WAITING_BYTES)"
            return Full(f"That would take the pool's unfinished jobs past the limit of {limit}. Try again shortly.")
    return Full("The pool's Redis is near its memory limit (maxmemory), and takes no new jobs. Try again shortly.")
