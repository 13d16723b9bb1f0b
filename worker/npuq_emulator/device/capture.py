"""Graph capture: while it lasts, work for the device is recorded instead of done."""

from collections.abc import Callable

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding

Work = Callable[[], object]

recording: list[Work] | None = None


def submit(work: Work) -> None:
    if recording is None:
        work()
    else:
        recording.append(work)


def forbid(action: str) -> None:
    """The host cannot wait for work that is not running."""
    if recording is not None:
        message = f"{action} is not allowed while a graph is being captured."
        diagnostics.fail(Finding(Code.SYNCHRONISE_IN_CAPTURE, message, verdict="runtime_error"))
