"""A suite that ran as several jobs, as the one job that it would have been."""

from collections import Counter

from npuq.exit_codes import PASSED, exit_code
from npuq.formatting import count
from npuq.models.job import Result
from npuq.models.outcome import Finding, Verdict
from npuq.pairing import cases_of

_OF_ALL_TESTS = ("kernel_not_launched", "output_partly_checked", "output_unchecked", "output_unread", "uniform_inputs")
_STRICT = "Under --strict"


def merged(shards: list[Result]) -> Result:
    shards = [_without_what_others_answer(shard, shards) for shard in shards]
    counted = [shard for shard in shards if not _is_made_up_for(shard, shards)]
    worst = next(shard for shard in counted if exit_code([shard]) == exit_code(counted))
    # Every shard reports a file that cannot be collected. Any other name may stand for another case in each.
    tests = [test for shard in shards for test in shard.tests if "::" in test.name]
    tests += {test.name: test for shard in shards for test in shard.tests if "::" not in test.name}.values()
    tests.sort(key=lambda test: test.name)
    findings = {finding.model_dump_json(): finding for shard in shards for finding in shard.findings}
    tally = ", ".join(f"{many:,} {outcome}" for outcome, many in Counter(test.outcome for test in tests).items())
    summary = f"{count(len(tests), 'test')} in {count(len(shards), 'shard')}" + (f": {tally}." if tests else ".")
    if worst.verdict != "passed":
        summary += f" Shard {worst.options.get('shard')}: {worst.summary}"
    verdict = worst.verdict
    if exit_code([worst]) == PASSED and not _make_up_the_suite(shards):
        verdict = Verdict.UNVERIFIED
        summary += (
            " But the shards did not collect the same tests with the same parameters, so some may not have run."
            " Make the collection the same in every process, or run without --shards."
        )
    checks = [check for shard in shards for check in shard.checks]
    if verdict == Verdict.PASSED and not checks and any(test.outcome == "skipped" for test in tests):
        verdict, summary = Verdict.UNVERIFIED, f"{summary} But those that ran compared nothing."
    return worst.model_copy(
        update={
            "verdict": verdict,
            "summary": summary,
            "tests": tests,
            "findings": list(findings.values()),
            "kernels": [kernel for shard in shards for kernel in shard.kernels],
            "checks": checks,
        }
    )


def _without_what_others_answer(shard: Result, shards: list[Result]) -> Result:
    """A warning that no test did something to a kernel stands only if no other shard's did."""

    def doubts(job: Result) -> list[Finding]:
        return [each for each in job.findings if each.code in _OF_ALL_TESTS and each.severity == "warning"]

    def is_answered(finding: Finding) -> bool:
        cases = [case for case in cases_of([shard]) if case.kernel.title.startswith(f"{finding.file}::")]
        builds = {case.build for case in cases if not case.kernel.checked} or {case.build for case in cases}
        clear = (job for job in shards if (finding.file, finding.line) not in [(e.file, e.line) for e in doubts(job)])
        return bool(builds) and builds <= {e.build for job in clear for e in cases_of([job]) if e.kernel.checked}

    if not (answered := [finding for finding in doubts(shard) if is_answered(finding)]):
        return shard
    shard = shard.model_copy(update={"findings": [each for each in shard.findings if each not in answered]})
    # The summary of a job that only --strict kept from passing names the warnings that did so.
    if _STRICT in shard.summary and not any(each.code in shard.summary for each in shard.findings):
        shard.verdict = Verdict.PASSED
    return shard


def _make_up_the_suite(shards: list[Result]) -> bool:
    parts = [job.shard for job in shards if job.shard]
    is_one_suite = len(parts) == len(shards) and len({part.digest for part in parts}) == 1
    return is_one_suite and sum(part.selected for part in parts) == parts[0].collected


def _is_made_up_for(shard: Result, shards: list[Result]) -> bool:
    """Whether it is unverified only because the tests that verify something fell to other shards."""
    passed = [each for each in shards if each.verdict == "passed"]
    if shard.verdict != "unverified" or not passed:
        return False
    if not any(test.outcome == "passed" for test in shard.tests):
        return True
    has_doubts = any(each.severity == "error" or each.code == "weak_check" for each in shard.findings)
    has_doubts |= bool(shard.options.get("strict")) and any(each.severity == "warning" for each in shard.findings)
    checked = any(kernel.checked for each in passed for kernel in each.kernels)
    return checked and not has_doubts
