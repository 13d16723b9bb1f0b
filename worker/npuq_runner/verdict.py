"""The verdict that a job's evidence supports, and its one line for a person."""

from collections.abc import Sequence
from dataclasses import dataclass

from npuq_base.findings import Code, Finding
from npuq_runner.context import Job
from npuq_runner.wording import counted, first_line, listed

_LONGEST_SUMMARY = 300
_HINTS = (Code.MAIN_NOT_CALLED, Code.KERNEL_NOT_COMPILED)


@dataclass(frozen=True)
class Ending:
    verdict: str | None
    summary: str


UNDECIDED = Ending(None, "The rehearsal leaves the verdict to the device.")


def of_errors(findings: Sequence[Finding]) -> Ending | None:
    """The first error decides, as the later ones often follow from it. A job that was asked wrongly has no other."""
    errors = [finding for finding in findings if finding.severity == "error"]
    errors.sort(key=lambda finding: (finding.verdict != "invalid", finding.verdict is None))
    if not errors:
        return None
    error, location = errors[0], errors[0].location
    where = "" if location is None else f"{location.file}:{location.line}: " if location.line else f"{location.file}: "
    message = first_line(error.message)
    message = message if len(message) <= _LONGEST_SUMMARY else f"{message[:_LONGEST_SUMMARY]}..."
    return Ending(error.verdict or "runtime_error", where + message)


def of_the_host(findings: Sequence[Finding]) -> Ending | None:
    """After trouble of the host's, nothing else that went wrong can be held against the job."""
    return of_errors([finding for finding in findings if finding.verdict == "service_error"])


def with_hints(ending: Ending, findings: Sequence[Finding]) -> Ending:
    """Where the file holds code that the job never reached, the summary says how to reach it."""
    hints = [finding.message for finding in findings if finding.code in _HINTS]
    if ending.verdict not in ("runtime_error", "unverified"):
        return ending
    return Ending(ending.verdict, " ".join([ending.summary, *hints]))


def of_compiles(job: Job) -> Ending:
    kernels = job.kernels
    if not kernels:
        return Ending("unverified", "No kernel was compiled.")
    if failed := [kernel.title for kernel in kernels if kernel.failure and not kernel.tuning]:
        return Ending("compile_error", f"{listed(failed)} did not compile, and the script carried on.")
    if traced := [kernel.title for kernel in kernels if kernel.reached == "traced"]:
        return Ending("unverified", f"Only traced, and seen by no Ascend compiler: {listed(traced)}.")
    return Ending("compiled", f"{counted(len(kernels), 'kernel')} compiled; nothing was run.")


def of_checks(job: Job) -> Ending:
    kernels, passed = job.kernels, job.checks.passed
    checked = [kernel.title for kernel in kernels if kernel.checked]
    if passed and (checked or not kernels) and not job.checks.veto:
        return Ending("passed", f"{counted(passed, 'check')} passed" + (f" on {listed(checked)}." if checked else "."))
    if job.checks.veto:
        why = job.checks.veto
    elif kernels and not any(kernel.launches for kernel in kernels):
        why = "no kernel was launched"
    else:
        why = job.checks.discounted or "no values were compared"
    return Ending("unverified", f"The job ran to its end, but {why}.")
