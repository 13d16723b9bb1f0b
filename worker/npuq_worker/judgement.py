"""The worker's last word on a job: what its death means, or whether its events bear out the verdict it claims."""

import signal
from dataclasses import dataclass

from pydantic import BaseModel

from npuq.formatting import size
from npuq.models.outcome import Finding, Outcome, TestCase, Verdict
from npuq.models.request import Options
from npuq_base.findings import NO_DOUBT, Code
from npuq_base.protocol import Limits
from npuq_worker import sanitizer
from npuq_worker.outcome_builder import FAILED_TESTS, OutcomeBuilder
from npuq_worker.task import Task

FINAL_IN_REHEARSAL = (Verdict.COMPILE_ERROR, Verdict.COMPILED, Verdict.CANCELLED)


class SourceLine(BaseModel):
    file: str
    line: int
    source: str | None


class Exit(BaseModel):
    """The supervisor's account of how a job's processes ended."""

    refusal: str | None = None
    """Why the job was not started."""
    host_trouble: str | None = None
    """What went wrong with the host, before the job or during it."""
    status: int | None = None
    stopped_for: str | None = None
    memory_ran_out: bool = False
    place: SourceLine | None = None
    dropped_artifacts: int = 0
    dropped_names: list[str] = []


@dataclass(frozen=True)
class Death:
    verdict: Verdict
    code: Code | None
    cause: str
    """Completes "The job …"."""
    advice: str = ""


def judge(task: Task, limits: Limits, builder: OutcomeBuilder, exit: Exit) -> bool:
    """Give the outcome its verdict and summary. Returns whether the job was cut short."""
    outcome = builder.outcome
    _note_omissions(builder, exit, limits)
    for finding in outcome.findings:
        if finding.severity == "warning" and finding.code in task.options.ignore:
            finding.severity = "note"
    death = None
    if exit.refusal:
        outcome.verdict, outcome.summary = Verdict.INVALID, exit.refusal
        builder.note(Finding(code=Code.BAD_BUNDLE, severity="error", message=exit.refusal))
    elif death := _stop(task, limits, exit) or _crash(limits, builder, exit):
        _record_death(death, builder, exit.place)
        # Without a device, a rehearsal may die where the real run would not.
        if task.mode == "rehearse" and death.verdict != Verdict.CANCELLED:
            outcome.verdict = None
    else:
        _weigh_claim(task, builder)
        _point_to_options(task, outcome)
    return death is not None


def _out_of_memory(limits: Limits) -> Death:
    cause = f"ran out of host memory (the limit is {size(limits.memory_bytes)})"
    return Death(Verdict.OUT_OF_MEMORY, Code.OUT_OF_MEMORY, cause)


def _stop(task: Task, limits: Limits, exit: Exit) -> Death | None:
    """Why the supervisor ended the job, if it did."""
    failed = Verdict.RUNTIME_ERROR
    match exit.stopped_for:
        case "cancel":
            return Death(Verdict.CANCELLED, None, "was cancelled")
        case "timeout":
            cause = f"ran past its timeout of {task.timeout:g} s"
            return Death(Verdict.TIMEOUT, Code.TIMEOUT, cause, "If it needs longer, raise --timeout.")
        case "memory":
            return _out_of_memory(limits)
        case "processes":
            return Death(failed, Code.PROCESS_LIMIT, f"ran more than {limits.processes} processes and threads")
        case "disk":
            return Death(failed, Code.DISK_LIMIT, f"wrote more than {size(limits.scratch_bytes)} of files")
        case "events":
            cause = f"reported more than {size(limits.event_bytes)} of checks, kernels and findings"
            return Death(failed, Code.EVENT_LIMIT, cause)
    return None


def _crash(limits: Limits, builder: OutcomeBuilder, exit: Exit) -> Death | None:
    """How the job died before the runner could finish, if it did."""
    status = exit.status or 0
    finished = builder.end is not None and status == 0
    # The kernel may have chosen a child, such as the compiler, and the job then failed for want of it.
    failed = builder.end is not None and builder.end.verdict in (Verdict.RUNTIME_ERROR, Verdict.COMPILE_ERROR)
    if exit.memory_ran_out and (failed or not finished):
        return _out_of_memory(limits)
    if finished:
        return None
    verdict = Verdict.COMPILE_ERROR if builder.stage == "compiling" else Verdict.RUNTIME_ERROR
    if status < 0:
        return Death(verdict, Code.CRASH, f"was killed by {_describe_signal(-status)}")
    advice = "os._exit leaves no time to finish the checks: use sys.exit, or return."
    return Death(verdict, Code.ABRUPT_EXIT, f"exited abruptly with status {status}", advice if exit.place else "")


def _describe_signal(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"


def _record_death(death: Death, builder: OutcomeBuilder, place: SourceLine | None) -> None:
    outcome, test = builder.outcome, builder.running_test
    during = {"compiling": " while compiling", "setup": " during its setup command"}.get(builder.stage, "")
    sentence = f"The job {death.cause}{during}{f' in {test}' if test else ''}"
    outcome.verdict, outcome.summary = death.verdict, f"{sentence}."
    if death.code is None:
        return
    if place:
        outcome.summary = f"{sentence}, at {place.file}:{place.line}."
    if death.verdict == Verdict.TIMEOUT and builder.launch.state:
        outcome.summary += f" {builder.launch.state} {builder.launch.advice}"
    if test:
        seconds = round(builder.test_seconds, 3)
        outcome.tests.append(TestCase(name=test, outcome="crashed", seconds=seconds, message=outcome.summary))
    message = f"{sentence}. {death.advice}".strip()
    builder.note(Finding(code=death.code, severity="error", message=message, **place.model_dump() if place else {}))


def _weigh_claim(task: Task, builder: OutcomeBuilder) -> None:
    assert builder.end
    outcome, claim = builder.outcome, builder.end.verdict
    outcome.verdict, outcome.summary = claim, builder.end.summary
    if task.mode == "probe":
        return
    if not (objection := _objection(task, builder, claim)):
        if task.options.sanitize and (task.kind, task.mode) == ("npu", "run"):
            sanitizer.merge(outcome, task.sanitized)
        _weigh_warnings(task, outcome)
        return
    if task.mode == "rehearse":
        outcome.verdict = None
        return
    wrong = any(not check.passed for check in outcome.checks)
    outcome.verdict = Verdict.MISMATCH if wrong else Verdict.UNVERIFIED
    outcome.summary = f"The job's own verdict ({claim or 'none'}) was refused: {objection}."
    builder.note(Finding(code=Code.VERDICT_REFUSED, severity="error", message=outcome.summary))


def _point_to_options(task: Task, outcome: Outcome) -> None:
    """From Python, every keyword of `submit` is a parameter, `timeout` too."""
    if any(finding.code == Code.UNKNOWN_PARAMETER for finding in outcome.findings):
        for name in task.params.keys() & Options.model_fields.keys():
            outcome.summary += f" To set npuq's own {name}, pass options=Options({name}=...)."


def _weigh_warnings(task: Task, outcome: Outcome) -> None:
    warned = dict.fromkeys(finding.code for finding in outcome.findings if finding.severity == "warning")
    doubts = [code for code in warned if code not in NO_DOUBT]
    if outcome.verdict != Verdict.PASSED or not doubts:
        return
    if task.options.strict:
        outcome.verdict = Verdict.UNVERIFIED
    lead = "Under --strict that is not enough, because of" if task.options.strict else "But see"
    outcome.summary += f" {lead} the warning{'s' * (len(doubts) > 1)} {', '.join(doubts)}."


def _objection(task: Task, builder: OutcomeBuilder, claim: Verdict | None) -> str | None:
    if claim in (None, Verdict.CANCELLED):
        return "that is not a verdict which a job can give"
    if claim not in (Verdict.PASSED, Verdict.COMPILED):
        return None
    if builder.garbled:
        return "some of what it reported could not be read"
    if claim == Verdict.COMPILED:
        return _against_compiled(task, builder.outcome)
    if task.mode == "rehearse" or task.options.compile_only:
        return "it was only to be compiled"
    if task.options.pytest or builder.outcome.tests:
        return _against_tests(builder.outcome)
    return _against_checks(builder.outcome)


def _against_compiled(task: Task, outcome: Outcome) -> str | None:
    if not task.options.compile_only:
        return "it was to be run, not only compiled"
    if not outcome.kernels:
        return "it compiled no kernel"
    if any(kernel.compile.reached not in ("lowered", "binary") for kernel in outcome.kernels):
        return "a kernel was not lowered"
    return _against_findings(outcome)


def _against_tests(outcome: Outcome) -> str | None:
    if any(test.outcome in FAILED_TESTS for test in outcome.tests):
        return "a test failed"
    if not any(test.outcome == "passed" for test in outcome.tests):
        return "no test passed"
    return None


def _against_checks(outcome: Outcome) -> str | None:
    if not outcome.checks:
        return "it made no check"
    if not all(check.passed for check in outcome.checks):
        return "a check failed"
    if outcome.kernels and not any(kernel.checked for kernel in outcome.kernels):
        return "no kernel's output was checked"
    return _against_findings(outcome)


def _against_findings(outcome: Outcome) -> str | None:
    return "it reported an error" if any(finding.severity == "error" for finding in outcome.findings) else None


def _note_omissions(builder: OutcomeBuilder, exit: Exit, limits: Limits) -> None:
    if builder.omitted:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in builder.omitted.items())
        message = f"The job reported more than a result can hold. Left out: {counts}."
        builder.note(Finding(code=Code.RECORDS_DROPPED, severity="warning", message=message))
    if exit.dropped_artifacts:
        others = exit.dropped_artifacts - len(exit.dropped_names)
        message = (
            f"A job keeps {size(limits.artifact_bytes)} of artifacts, in {limits.artifact_files:,} files. "
            f"Left out: {', '.join(exit.dropped_names)}{f' and {others:,} more' if others else ''}."
        )
        builder.note(Finding(code=Code.ARTIFACTS_DROPPED, severity="warning", message=message))
