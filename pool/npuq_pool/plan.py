"""Turns a submission into jobs, within the limits. It needs no Redis, so `npuq run` plans as the service does."""

import base64
import os
from difflib import get_close_matches

from pydantic import BaseModel, JsonValue

from npuq.dialect import detect_dialect
from npuq.formatting import size
from npuq.models.request import Options, Submission, SweepSubmission
from npuq_base.findings import Code
from npuq_pool.errors import Rejected, TooLarge
from npuq_pool.settings import Settings


class JobSpec(BaseModel):
    """What was asked for. It is stored, and never changes."""

    path: str
    params: dict[str, JsonValue] = {}
    options: dict[str, JsonValue] = {}
    dialect: str | None = None
    seed: int = 0
    sweep: str | None = None
    timeout: float


def new_id() -> str:
    return base64.b32encode(os.urandom(10)).decode().lower()[:12]


def plan(submission: Submission, settings: Settings) -> list[JobSpec]:
    """One job, or one for each point of a sweep."""
    _check_limits(submission, settings)
    options = submission.options
    if unknown := sorted(set(options.ignore) - set(map(str, Code))):
        alike = "".join(f" Did you mean {code}?" for code in get_close_matches(unknown[0], list(map(str, Code)), 1))
        raise Rejected(f"`ignore` takes the codes of findings, and {unknown[0][:60]!r} is none.{alike}")
    sweep, points = None, [submission.params]
    if isinstance(submission, SweepSubmission):
        sweep, points = new_id(), list(submission.points())
    spec = JobSpec(
        path=submission.path,
        options=options.model_dump(mode="json", exclude_defaults=True),
        dialect=options.dialect or detect_dialect(submission.all_files(), submission.path),
        seed=options.seed or 0,
        sweep=sweep,
        timeout=_timeout_of(options, settings),
    )
    return [spec.model_copy(update={"params": params}) for params in points]


def _timeout_of(options: Options, settings: Settings) -> float:
    return options.timeout or min(settings.default_timeout, settings.max_timeout)


def _check_limits(submission: Submission, settings: Settings) -> None:
    files = submission.all_files()
    if len(files) > settings.max_bundle_files:
        raise TooLarge(
            f"The job has {len(files):,} files; the limit is {settings.max_bundle_files:,} (NPUQ_MAX_BUNDLE_FILES)."
        )
    taken = sum(len(file.content) for file in files)
    if taken > settings.max_bundle_bytes:
        raise TooLarge(
            f"The job's files take {taken:,} bytes; the limit is {size(settings.max_bundle_bytes)} "
            "(NPUQ_MAX_BUNDLE_BYTES)."
        )
    timeout = _timeout_of(submission.options, settings)
    if timeout > settings.max_timeout:
        raise Rejected(
            f"A timeout of {timeout:g} s is above the limit of {settings.max_timeout:g} s (NPUQ_MAX_TIMEOUT)."
        )
    if isinstance(submission, SweepSubmission) and submission.count_points() > settings.max_sweep_points:
        raise Rejected(
            f"The sweep has more than the limit of {settings.max_sweep_points:,} points (NPUQ_MAX_SWEEP_POINTS)."
        )
