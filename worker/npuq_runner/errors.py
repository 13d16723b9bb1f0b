"""Turns whatever stopped the user's code into a finding, and into a traceback without the runner's frames."""

import sys
import traceback
from pathlib import Path

import torch

from npuq_runner.reporter import Finding, Place, Reporter
from npuq_runner.toolchain.core import Toolchain

_PACKAGES = Path(__file__).parents[1]
_HIDDEN = (str(_PACKAGES / "npuq_runner"), str(_PACKAGES / "npuq_emulator"), "<frozen importlib")
_LONGEST_MESSAGE = 4000


class Stop(BaseException):
    """Ends the job with this finding. It is no `Exception`, so the script's own handlers let it through."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Invalid(Stop):
    """The job cannot be run as asked."""

    def __init__(self, code: str, message: str, place: Place | None = None) -> None:
        super().__init__(Finding(code, message, place=place, verdict="invalid"))


class RefusedArguments(SystemExit):
    """A parser's own exit, with the reason that it printed."""

    def __init__(self, code: int | str | None, finding: Finding) -> None:
        super().__init__(code)
        self.finding = finding


def print_traceback(error: BaseException, root: Path) -> None:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    for part in pending:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_HIDDEN)]
        pending += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])])
    print("".join(report.format()).replace(f'File "{root}/', 'File "'), end="", file=sys.__stderr__)


def explain(error: BaseException, reporter: Reporter, tools: Toolchain) -> Finding:
    if isinstance(error, Stop | RefusedArguments):
        return error.finding
    if finding := tools.explain(error):
        return finding
    place = reporter.user_place(error)
    text = f"{type(error).__name__}: {str(error).strip()[:_LONGEST_MESSAGE]}".removesuffix(": ")
    if isinstance(error, SyntaxError):
        place = reporter.place(error.filename, error.lineno or None) or place
        return Finding("syntax_error", f"{type(error).__name__}: {error.msg}", place=place, verdict="compile_error")
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator: can't allocate" in text:
        return Finding("out_of_memory", text, place=place, verdict="out_of_memory")
    if isinstance(error, ModuleNotFoundError):
        hint = "If it is your own module, send it with --include; if it has to be built or installed, use --setup."
        return Finding("missing_module", f"{text}. {hint}", place=place, verdict="runtime_error")
    if isinstance(error, SystemExit):
        said = " ".join(str(error.code).split())
        how = f"status {int(error.code)}" if isinstance(error.code, int) else f"this message: {said}"
        return Finding("exit", f"The script exited with {how}"[:_LONGEST_MESSAGE], place=place, verdict="runtime_error")
    return Finding("exception", text, place=place, verdict="runtime_error")
