"""Graph capture: while it lasts, work for the device is recorded instead of done."""

from collections.abc import Callable

from npuq_emulator import diagnostics
from npuq_emulator.diagnostics import Diagnostic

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
        diagnostics.fail(Diagnostic("synchronise_in_capture", message, "runtime_error"))
