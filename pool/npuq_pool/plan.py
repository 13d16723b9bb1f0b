"""Turns a submission into jobs, within the limits. It needs no Redis, so `npuq run` plans as the service does."""

import base64
import os
import secrets
from difflib import get_close_matches

from pydantic import BaseModel, JsonValue

from npuq.bundle.pack import Limits
from npuq.dialect import detect_dialect
from npuq.formatting import size
from npuq.models.request import POOL_OPTIONS, Options, Submission, SweepSubmission
from npuq_base import chips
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
    point: dict[str, JsonValue] = {}
    labels: dict[str, str] = {}
    ancestors: list[str] = []
    timeout: float
    abridged: bool = False

    @property
    def device(self) -> str:
        return str(self.options.get("device", "auto"))


def new_id() -> str:
    return base64.b32encode(os.urandom(10)).decode().lower()[:12]


def plan(submission: Submission, settings: Settings) -> list[JobSpec]:
    """One job, or one for each point of a sweep."""
    _check_limits(submission, settings)
    options = submission.options
    if unknown := sorted(set(options.ignore) - set(map(str, Code))):
        alike = "".join(f" Did you mean {code}?" for code in get_close_matches(unknown[0], list(map(str, Code)), 1))
        raise Rejected(f"`ignore` takes the codes of findings, and {unknown[0][:60]!r} is none.{alike}")
    dialect = options.dialect or detect_dialect(submission.all_files(), submission.path)
    if options.soc:
        options = options.model_copy(update={"soc": emulated_soc(options.soc, dialect), "device": "emulator"})
    if options.dump:
        options = options.model_copy(update={"device": "emulator"})
    is_sweep = isinstance(submission, SweepSubmission)
    if options.points and not is_sweep:
        raise Rejected("`points` makes several jobs, so it goes with a sweep.")
    jobs = submission.jobs() if isinstance(submission, SweepSubmission) else [({}, submission.params)]
    spec = JobSpec(
        path=submission.path,
        options=options.model_dump(mode="json", exclude_defaults=True, exclude=POOL_OPTIONS),
        dialect=dialect,
        sweep=new_id() if is_sweep else None,
        labels=options.label,
        ancestors=options.ancestors,
        timeout=_timeout_of(options, settings),
    )
    return [
        spec.model_copy(update={"point": point, "params": params, "seed": _seed_of(options)}) for point, params in jobs
    ]


def _seed_of(options: Options) -> int:
    """A solution must not know its inputs beforehand."""
    return secrets.randbits(32) if options.model and options.seed is None else options.seed or 0


def limits_of(settings: Settings) -> Limits:
    """Those that a client holds a job against before it reads its files."""
    return Limits(
        bundle_bytes=settings.max_bundle_bytes,
        bundle_files=settings.max_bundle_files,
        sweep_points=settings.max_sweep_points,
    )


def emulated_soc(name: str, dialect: str | None) -> str:
    if not (soc := chips.full_name(name)) or not (family := chips.family_of(soc)):
        raise Rejected(f"There is no SoC {name[:60]!r}. Some are 910B1, 910B4, 910_9391, 950PR_9589 and 950DT_9582.")
    if dialect and dialect not in family.dialects:
        raise Rejected(f"This job is in the {dialect} dialect, which does not run on {soc} (see --dialect).")
    return soc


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
    if isinstance(submission, SweepSubmission) and submission.count_jobs() > settings.max_sweep_points:
        raise Rejected(
            f"The sweep has more than the limit of {settings.max_sweep_points:,} points (NPUQ_MAX_SWEEP_POINTS)."
        )
