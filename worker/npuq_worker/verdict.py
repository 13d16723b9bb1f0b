"""The one decider. Runs report facts, and this turns them into a verdict and its line for a person."""

from collections.abc import Iterable

from npuq.formatting import count, size
from npuq.models.kernel import Kernel
from npuq.models.outcome import Finding, Outcome, TestCase, Verdict
from npuq.models.request import Options
from npuq_base.findings import NO_DOUBT, Code
from npuq_base.protocol import Limits
from npuq_worker.deaths import Death, SourceLine
from npuq_worker.events import Claim, Ended
from npuq_worker.facts import FAILED_TESTS, Facts
from npuq_worker.run import Run
from npuq_worker.task import Task

Ending = tuple[Verdict | None, str]

_UNDECIDED: Ending = None, "The rehearsal leaves the verdict to the device."
_LONGEST_CAUSE, _LONGEST_SUMMARY = 300, 2000
_HINTS = (Code.MAIN_NOT_CALLED, Code.KERNEL_NOT_COMPILED)
_OF_CHECKS = (Verdict.PASSED, Verdict.COMPILED, Verdict.UNVERIFIED, Verdict.MISMATCH)


def decide(task: Task, limits: Limits, run: Run) -> Outcome:
    facts, outcome = run.facts, run.facts.outcome
    _note_omissions(run, limits)
    for finding in outcome.findings:
        if finding.severity == "warning" and finding.code in task.options.ignore:
            finding.severity = "note"
    if run.trouble:
        verdict, summary = _fail(facts, Code.SANDBOX_FAILED, run.trouble, Verdict.SERVICE_ERROR)
    elif run.exit.refusal:
        verdict, summary = _fail(facts, Code.BAD_BUNDLE, run.exit.refusal, Verdict.INVALID)
    elif run.death:
        verdict, summary = _of_a_death(run.death, facts, run.exit.place)
        # Without a device, a rehearsal may die where the real run would not.
        verdict = None if task.mode == "rehearse" and verdict != Verdict.CANCELLED else verdict
    else:
        assert facts.end
        verdict, summary = _qualified(task, outcome, *_of_an_end(task, facts, facts.end))
    outcome.verdict, outcome.summary = verdict, summary[:_LONGEST_SUMMARY]
    return outcome


def has_failed(run: Run) -> bool:
    """Whether no later run could make the job pass."""
    facts = run.facts
    errors = [each for each in facts.claims if each.finding.severity == "error" and each.verdict != Verdict.UNVERIFIED]
    return bool(run.trouble or run.exit.refusal or run.death or errors or not (facts.end and facts.end.is_whole))


def _of_an_end(task: Task, facts: Facts, end: Ended) -> Ending:
    # The first error decides, as the later ones often follow from it.
    errors = sorted((each for each in facts.claims if each.finding.severity == "error"), key=_precedence)
    if task.mode == "rehearse":
        if not end.is_whole or (errors and errors[0].verdict != Verdict.COMPILE_ERROR):
            return _UNDECIDED
        if not (errors or task.options.compile_only):
            return _UNDECIDED
    if facts.test_failures and not (errors and errors[0].verdict == Verdict.SERVICE_ERROR):
        # What the emulator cannot run says nothing against the kernels, so any other failure comes first.
        name, cause = min(facts.test_failures, key=lambda each: each[1].verdict == Verdict.UNSUPPORTED)
        return cause.verdict or Verdict.RUNTIME_ERROR, f"{_tally(facts)} {name} failed at {_cause(cause.finding)}"
    if errors:
        return errors[0].verdict or Verdict.RUNTIME_ERROR, _cause(errors[0].finding)
    if task.mode == "probe":
        return Verdict.PASSED, "The device works."
    if not all(check.passed for check in facts.outcome.checks) or any(facts.tests[each] for each in FAILED_TESTS):
        return Verdict.MISMATCH, "A check failed."
    if facts.garbled:
        return _fail(
            facts, Code.VERDICT_REFUSED, "Some of what the job reported could not be read.", Verdict.UNVERIFIED
        )
    if task.options.compile_only:
        return _of_compiles(facts.outcome.kernels, end)
    return _of_tests(facts, end) if task.options.pytest else _of_checks(facts.outcome, end)


def _precedence(error: Claim) -> tuple[bool, ...]:
    """Nothing can be held against a job after trouble of the host's, or if it was asked wrongly."""
    verdict = error.verdict
    return verdict != Verdict.SERVICE_ERROR, verdict != Verdict.INVALID, verdict == Verdict.UNVERIFIED, verdict is None


def _cause(finding: Finding) -> str:
    where = "".join(f"{part}:" for part in (finding.file, finding.file and finding.line) if part)
    message = finding.message.strip().partition("\n")[0]
    return f"{where} {message[:_LONGEST_CAUSE]}{'...' * (len(message) > _LONGEST_CAUSE)}".strip()


def _fail(facts: Facts, code: Code, message: str, verdict: Verdict) -> Ending:
    facts.note(Claim(finding=Finding(code=code, severity="error", message=message)))
    return verdict, message.partition("\n")[0]


def _names(kernels: Iterable[Kernel]) -> str:
    return ", ".join(dict.fromkeys(kernel.title.rpartition("::")[2] for kernel in kernels))


def _of_compiles(kernels: list[Kernel], end: Ended) -> Ending:
    if not kernels:
        return Verdict.UNVERIFIED, "No kernel was compiled."
    if end.unbuilt:
        return (
            Verdict.COMPILE_ERROR,
            f"{', '.join(dict.fromkeys(end.unbuilt))} did not compile, and the script carried on.",
        )
    if traced := [each for each in kernels if each.compile.reached not in ("lowered", "binary")]:
        return Verdict.UNVERIFIED, f"Only traced, and seen by no Ascend compiler: {_names(traced)}."
    return Verdict.COMPILED, f"{count(len(kernels), 'kernel')} compiled; nothing was run."


def _of_checks(outcome: Outcome, end: Ended) -> Ending:
    checked = [kernel for kernel in outcome.kernels if kernel.checked]
    if end.passed and outcome.checks and (checked or not outcome.kernels):
        return Verdict.PASSED, f"{count(end.passed, 'check')} passed" + (f" on {_names(checked)}." if checked else ".")
    is_idle = outcome.kernels and not any(kernel.launches for kernel in outcome.kernels)
    why = "no kernel was launched" if is_idle else end.shortfall or "no values were compared"
    return Verdict.UNVERIFIED, f"The job ran to its end, but {why}."


def _tally(facts: Facts) -> str:
    counts = ", ".join(f"{many:,} {outcome}" for outcome, many in facts.tests.items() if many)
    return f"{count(facts.tests.total(), 'test')}: {counts}."


def _of_tests(facts: Facts, end: Ended) -> Ending:
    kernels = facts.outcome.kernels
    if not facts.tests["passed"]:
        return Verdict.UNVERIFIED, f"No test passed. {_tally(facts)}" if facts.tests else "pytest ran no test."
    if any(kernel.checked for kernel in kernels):
        return Verdict.PASSED, _tally(facts)
    if any(kernel.launches for kernel in kernels):
        why = end.shortfall or "no test compared a kernel's output with an expected value"
        return Verdict.UNVERIFIED, f"{_tally(facts)} But {why}."
    if facts.tests["skipped"] and (end.may_have_kernels or not facts.outcome.checks):
        return Verdict.UNVERIFIED, f"{_tally(facts)} But those that ran compared no kernel's output."
    return Verdict.PASSED, _tally(facts)


def _qualified(task: Task, outcome: Outcome, verdict: Verdict | None, summary: str) -> Ending:
    """What the warnings and notes add."""
    warnings = {finding.code: finding for finding in reversed(outcome.findings) if finding.severity == "warning"}
    if verdict == Verdict.PASSED and any(check.by_control for check in outcome.checks):
        summary += f" That rests on {count(outcome.controls, 'control')}: the script noticed spoilt outputs."
    if verdict in (Verdict.RUNTIME_ERROR, Verdict.UNVERIFIED):
        summary = " ".join([summary, *(each.message for each in outcome.findings if each.code in _HINTS)])
    if verdict == Verdict.INVALID and any(finding.code == Code.UNKNOWN_PARAMETER for finding in outcome.findings):
        # From Python, every keyword of `submit` is a parameter, `timeout` too.
        for name in task.params.keys() & Options.model_fields.keys():
            summary += f" To set npuq's own {name}, pass options=Options({name}=...)."
    if verdict in _OF_CHECKS and (postponed := warnings.get(Code.POSTPONED_ANNOTATIONS)):
        postponed.severity = "error"
        return Verdict.COMPILE_ERROR, f"{_cause(postponed)} With npuq's help it ran, and was `{verdict}`: {summary}"
    if verdict == Verdict.PASSED and (doubts := [code for code in reversed(warnings) if code not in NO_DOUBT]):
        lead = "Under --strict that is not enough, because of" if task.options.strict else "But see"
        summary += f" {lead} the warning{'s' * (len(doubts) > 1)} {', '.join(doubts)}."
        return Verdict.UNVERIFIED if task.options.strict else verdict, summary
    return verdict, summary


def _of_a_death(death: Death, facts: Facts, place: SourceLine | None) -> Ending:
    test = facts.running_test
    during = {"compiling": " while compiling", "setup": " during its setup command"}.get(facts.stage, "")
    sentence = f"The job {death.cause}{during}{f' in {test}' if test else ''}"
    if death.code is None:
        return death.verdict, f"{sentence}."
    summary = f"{sentence}, at {place.file}:{place.line}." if place else f"{sentence}."
    if death.verdict == Verdict.TIMEOUT and facts.launch.state:
        summary += f" {facts.launch.state} {facts.launch.advice}"
    if test:
        facts.outcome.tests.append(
            TestCase(name=test, outcome="crashed", seconds=round(facts.test_seconds, 3), message=summary)
        )
    message, where = f"{sentence}. {death.advice}".strip(), place.model_dump() if place else {}
    facts.note(Claim(finding=Finding(code=death.code, severity="error", message=message, **where)))
    return death.verdict, summary


def _note_omissions(run: Run, limits: Limits) -> None:
    facts, exit = run.facts, run.exit
    if facts.omitted:
        counts = ", ".join(f"{many:,} {kind}" for kind, many in facts.omitted.items())
        message = f"The job reported more than a result can hold. Left out: {counts}."
        facts.note(Claim(finding=Finding(code=Code.RECORDS_DROPPED, severity="warning", message=message)))
    if exit.dropped_artifacts:
        others = exit.dropped_artifacts - len(exit.dropped_names)
        message = (
            f"A job keeps {size(limits.artifact_bytes)} of artifacts, in {limits.artifact_files:,} files. "
            f"Left out: {', '.join(exit.dropped_names)}{f' and {others:,} more' if others else ''}."
        )
        facts.note(Claim(finding=Finding(code=Code.ARTIFACTS_DROPPED, severity="warning", message=message)))
