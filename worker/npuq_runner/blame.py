"""Turns whatever stopped the user's code into a finding, and into a traceback without the runner's frames."""

import dis
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from npuq_base.diagnostics import KernelError
from npuq_base.findings import Code, Finding
from npuq_runner.errors import RefusedArguments, Stop
from npuq_runner.job import Job

_PACKAGES = Path(__file__).parents[1]
_OURS = tuple(str(_PACKAGES / name) for name in ("npuq_base", "npuq_emulator", "npuq_runner"))
_RUNNER = str(Path(__file__).parent)
_HIDDEN = (*_OURS, "<frozen importlib")
_INTERPRETING = tuple(
    str(_PACKAGES / "npuq_emulator" / name)
    for name in ("interpreter/launch", "interpreter/reader", "triton/launch", "triton/ttir")
)
"""Beneath these, whatever a kernel does wrong becomes a `KernelError`."""
_SLIPS = (AttributeError, LookupError, NameError, TypeError)
_LONGEST_MESSAGE = 4000


def print_traceback(error: BaseException, root: Path) -> None:
    report = traceback.TracebackException.from_exception(error)
    pending = [] if _is_our_crash(error) else [report]
    if isinstance(error, KernelError):  # All that matters is where the user's code called the kernel.
        report.stack[:] = [frame for frame in report.stack if Path(frame.filename).is_relative_to(root)]
        report.__suppress_context__, report.__cause__ = True, None
    for part in pending:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_HIDDEN)]
        pending += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])])
    print("".join(report.format()).replace(f'File "{root}/', 'File "'), end="", file=sys.__stderr__)


def explain(error: BaseException, job: Job) -> Finding:
    if isinstance(error, Stop | RefusedArguments):
        return error.finding
    for cause in _causes(error):
        if finding := job.target.explain_fault(cause):
            return finding
        if not job.target.is_fault(cause) and (finding := job.languages.explain(cause)):
            return finding
    reporter = job.reporter
    location = reporter.user_location(error)
    text = f"{type(error).__name__}: {str(error).strip()[:_LONGEST_MESSAGE]}".removesuffix(": ")
    if isinstance(error, SyntaxError):
        location = reporter.location(error.filename, error.lineno or None) or location
        return Finding(
            Code.SYNTAX_ERROR, f"{type(error).__name__}: {error.msg}", location=location, verdict="compile_error"
        )
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator: can't allocate" in text:
        return Finding(Code.OUT_OF_MEMORY, text, location=location, verdict="out_of_memory")
    if _is_our_crash(error):
        message = f"npuq itself failed, through no fault of this job: {text}. Please report it, with the job's log."
        return Finding(Code.INTERNAL_ERROR, message, verdict="service_error")
    if isinstance(error, ModuleNotFoundError):
        hint = "If it is your own module, send it with --include; if it has to be built or installed, use --setup."
        return Finding(Code.MISSING_MODULE, f"{text}. {hint}", location=location, verdict="runtime_error")
    if isinstance(error, FileNotFoundError):
        text += ". If it is your own file, send it with --include."
    if isinstance(error, PermissionError) and job.request.is_confined:
        text += ". A job may use its own folder, `tempfile`'s and the toolchain."
        text += " NPUQ_JOB_READABLE and NPUQ_JOB_WRITABLE grant more."
    if isinstance(error, SystemExit):
        said = " ".join(str(error.code).split())
        how = f"status {int(error.code)}" if isinstance(error.code, int) else f"this message: {said}"
        return Finding(
            Code.EXIT, f"The script exited with {how}"[:_LONGEST_MESSAGE], location=location, verdict="runtime_error"
        )
    return Finding(Code.EXCEPTION, text, location=location, verdict="runtime_error")


def _is_our_crash(error: BaseException) -> bool:
    """Our frames also raise on purpose, as a device would, and pass the script's calls on. Neither is a crash."""
    trace, files = error.__traceback__, []
    while trace:
        files.append(trace.tb_frame.f_code.co_filename)
        last, trace = trace, trace.tb_next
    if not files or not isinstance(error, Exception) or isinstance(error, KernelError | MemoryError):
        return False
    if any(file.startswith(_INTERPRETING) for file in files):
        return True
    instruction = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    on_purpose = instruction in ("RAISE_VARARGS", "CALL_FUNCTION_EX")
    is_slip = isinstance(error, _SLIPS) or (instruction.startswith("UNPACK") and files[-1].startswith(_RUNNER))
    return files[-1].startswith(_OURS) and is_slip and not on_purpose


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
