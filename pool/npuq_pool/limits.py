"""The limits on one submission, which need no Redis to check."""

from npuq.models.request import Options, Submission, SweepSubmission
from npuq_pool.errors import Rejected, TooLarge
from npuq_pool.settings import KIB, MIB, Settings


def show_bytes(count: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{round(count / unit, 1):,g} {name}"
    return f"{count} bytes"


def timeout_of(options: Options, settings: Settings) -> float:
    return options.timeout or min(settings.default_timeout, settings.max_timeout)


def check_limits(submission: Submission, settings: Settings) -> None:
    files = submission.all_files()
    if len(files) > settings.max_bundle_files:
        raise TooLarge(
            f"The job has {len(files):,} files; the limit is {settings.max_bundle_files:,} (NPUQ_MAX_BUNDLE_FILES)."
        )
    size = sum(len(file.content) for file in files)
    if size > settings.max_bundle_bytes:
        raise TooLarge(
            f"The job's files take {size:,} bytes; the limit is {show_bytes(settings.max_bundle_bytes)} "
            "(NPUQ_MAX_BUNDLE_BYTES)."
        )
    timeout = timeout_of(submission.options, settings)
    if timeout > settings.max_timeout:
        raise Rejected(
            f"A timeout of {timeout:g} s is above the limit of {settings.max_timeout:g} s (NPUQ_MAX_TIMEOUT)."
        )
    if isinstance(submission, SweepSubmission) and submission.count_points() > settings.max_sweep_points:
        raise Rejected(
            f"The sweep has more than the limit of {settings.max_sweep_points:,} points (NPUQ_MAX_SWEEP_POINTS)."
        )
