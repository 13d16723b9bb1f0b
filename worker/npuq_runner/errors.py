"""Turns whatever stopped the user's code into a finding, and into a traceback without the runner's frames."""

import sys
import traceback
from pathlib import Path

import torch

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain.core import Toolchain

_PACKAGES = Path(__file__).parents[1]
_HIDDEN = (*(str(_PACKAGES / name) for name in ("npuq_base", "npuq_emulator", "npuq_runner")), "<frozen importlib")
_LONGEST_MESSAGE = 4000


class Stop(BaseException):
    """Ends the job with this finding. It is no `Exception`, so the script's own handlers let it through."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Invalid(Stop):
    """The job cannot be run as asked."""

    def __init__(self, code: Code, message: str, location: SourceLocation | None = None) -> None:
        super().__init__(Finding(code, message, location=location, verdict="invalid"))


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
    location = reporter.user_location(error)
    text = f"{type(error).__name__}: {str(error).strip()[:_LONGEST_MESSAGE]}".removesuffix(": ")
    if isinstance(error, SyntaxError):
        location = reporter.location(error.filename, error.lineno or None) or location
        return Finding(
            Code.SYNTAX_ERROR, f"{type(error).__name__}: {error.msg}", location=location, verdict="compile_error"
        )
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator: can't allocate" in text:
        return Finding(Code.OUT_OF_MEMORY, text, location=location, verdict="out_of_memory")
    if isinstance(error, ModuleNotFoundError):
        hint = "If it is your own module, send it with --include; if it has to be built or installed, use --setup."
        return Finding(Code.MISSING_MODULE, f"{text}. {hint}", location=location, verdict="runtime_error")
    if isinstance(error, SystemExit):
        said = " ".join(str(error.code).split())
        how = f"status {int(error.code)}" if isinstance(error.code, int) else f"this message: {said}"
        return Finding(
            Code.EXIT, f"The script exited with {how}"[:_LONGEST_MESSAGE], location=location, verdict="runtime_error"
        )
    return Finding(Code.EXCEPTION, text, location=location, verdict="runtime_error")
