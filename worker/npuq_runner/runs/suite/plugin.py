"""The pytest plugin that reports each test as it ends."""

import traceback
import unittest
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from npuq_base.diagnostics import KernelError
from npuq_base.findings import Code, Finding
from npuq_base.patching import wrap
from npuq_runner.blame import explain
from npuq_runner.job import Job
from npuq_runner.records import RehearsalOver
from npuq_runner.runs.suite import shards
from npuq_runner.runs.watch import Watch
from npuq_runner.wording import first_line, shortened

_LONGEST_MESSAGE = 4000
_OUTPUT_OF_PASSES = 300_000
"""Characters, over all tests that do not fail. More would crowd tests out of the result."""
_FAILED = ("failed", "error")


@dataclass
class _Test:
    name: str
    outcome: str = "passed"
    seconds: float = 0.0
    message: str | None = None
    output: str = ""
    error: BaseException | None = None
    faults: list[Finding] = field(default_factory=list)
    """The errors that the toolchain found while it ran, but for those that it expected."""


class Results:
    def __init__(self, job: Job, watch: Watch) -> None:
        self.refusal = ""
        """Why pytest would not start."""
        self.was_interrupted = False
        self._job, self._watch = job, watch
        self._test: _Test | None = None
        self._excused: dict[str, frozenset[str]] = {}
        self._room_for_output = _OUTPUT_OF_PASSES
        job.reporter.interceptors.append(self._hold)
        for expectation in (pytest.raises(Exception), unittest.TestCase().assertRaises(Exception)):  # noqa: PT011, PT027
            wrap(type(expectation), "__enter__", self._begin_expecting)
            wrap(type(expectation), "__exit__", self._end_expecting)

    def _begin_expecting(self, enter: Callable[..., Any], expectation: Any) -> Any:
        self._watch.evidence.expected_errors += 1
        return enter(expectation)

    def _end_expecting(self, leave: Callable[..., Any], expectation: Any, kind: Any, error: Any, trace: Any) -> Any:
        __tracebackhide__ = True
        self._watch.evidence.expected_errors -= 1
        if was_expected := leave(expectation, kind, error, trace):
            self._job.languages.expect(error)
            self._job.launches.expect(error)
        return was_expected

    def _hold(self, finding: Finding) -> bool:
        """Whether an error matters depends on how its test ends."""
        if self._test is None or finding.severity != "error":
            return False
        if not self._watch.evidence.expected_errors:
            self._test.faults.append(finding)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        return (yield from self._noting_refusal())

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        if hasattr(config.option, "numprocesses"):  # A worker of xdist's would have neither our hooks nor the device.
            config.option.numprocesses = 0
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "npuq(ignore): make these findings notes, for this test")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        return (yield from self._noting_refusal())

    def _noting_refusal(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self.refusal = next((line for line in str(error).splitlines() if "error:" in line), str(error)).strip()
            raise
        except Exception as error:  # A `conftest.py` failed, and pytest reports that as wrong usage.
            self._job.reporter.finding(self._explain(error))
            raise

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        self._excused = {item.nodeid: _ignored_by(item) for item in items}
        if any(each.code == Code.MIXED_DIALECTS for each in self._job.reporter.findings):
            items.clear()
        elif control := self._job.request.control:
            config.option.maxfail = 0
            items[:] = [item for item in items if item.nodeid in control.tests] or items[:1]
        elif shard := self._job.request.options.shard:
            selected, document = shards.select(items, shard)
            self._job.reporter.send("shard", shard=document)
            config.hook.pytest_deselected(items=list(set(items) - set(selected)))
            items[:] = selected

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        error = call.excinfo.value if call.excinfo else None
        if self._test:
            self._test.error = self._test.error or error
        else:
            self._close(_Test(report.nodeid, "error", message=_message(report), error=error))

    def pytest_keyboard_interrupt(self) -> None:
        self.was_interrupted = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._close(_Test(report.nodeid, "skipped", message=_reason(report)))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = _Test(nodeid)
        self._job.checks.hold()
        self._job.reporter.excused = self._excused.get(nodeid, frozenset())
        self._watch.evidence.unproven.test = nodeid
        if self._job.target.computes:
            self._job.reporter.send("test_started", name=nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        result = yield
        self._job.target.synchronize()  # So that a fault of the device fails the test that caused it.
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = self._test
        if test is None:
            return
        test.seconds += report.duration
        test.output = "".join(text for title, text in report.sections if title.startswith("Captured"))
        if report.failed and test.outcome not in _FAILED:
            test.outcome, test.message = "failed" if report.when == "call" else "error", _message(report)
        elif report.skipped and test.outcome == "passed" and not hasattr(report, "context"):  # A subtest has one.
            test.outcome, test.message = "skipped", _reason(report)

    def pytest_runtest_logfinish(self) -> None:
        test, self._test = self._test, None
        if test is None:
            return
        self._watch.evidence.unproven.test = None
        if test.outcome == "passed" and test.faults:
            test.outcome, test.message = "failed", test.faults[0].message
        if test.outcome == "skipped":
            self._watch.evidence.failures.clear()
        self._watch.ended(test.error or (KernelError(test.faults[0]) if test.faults else None), test.name)
        if test.outcome == "passed" and self._job.checks.holds_a_failure():
            test.outcome, test.message = "failed", "The test ended well, but a comparison in it failed."
        self._close(test)
        self._job.reporter.excused = frozenset()

    def _close(self, test: _Test) -> None:
        job = self._job
        failed_checks = job.checks.release(failures_count=test.outcome in _FAILED)
        if not job.target.computes:
            self._report_compile_errors(test)
            return
        causes = []
        if test.outcome in _FAILED:
            causes = [*test.faults, *failed_checks]
            if not causes or not isinstance(test.error, AssertionError | None):
                causes.insert(len(test.faults), self._cause(test))
            for finding in causes:
                job.reporter.publish(finding)
            if failed_checks:
                test.message = f"{failed_checks[0].message}\n\n{test.message}"
        fields = {"name": test.name, "outcome": test.outcome, "seconds": round(test.seconds, 3)}
        if test.output and (test.outcome in _FAILED or self._room_for_output > 0):
            fields["output"] = shortened(test.output, _LONGEST_MESSAGE)
            self._room_for_output -= min(len(test.output), _LONGEST_MESSAGE)
        fields["message"] = test.message and shortened(test.message, _LONGEST_MESSAGE)
        job.reporter.send("test", test=fields, cause=job.reporter.document(causes[0]) if causes else None)

    def _report_compile_errors(self, test: _Test) -> None:
        """A rehearsal reports none, since the other tests' results would be lost."""
        if self._job.target.is_rehearsal or test.outcome not in _FAILED or isinstance(test.error, RehearsalOver):
            return
        for finding in (*test.faults, self._cause(test)):
            if finding.verdict in ("compile_error", "invalid") or test.outcome == "error":
                self._job.reporter.finding(finding)

    def _cause(self, test: _Test) -> Finding:
        if test.error is None:
            return Finding(Code.TEST_FAILED, first_line(test.message or test.name), verdict="mismatch")
        return self._explain(test.error)

    def _explain(self, error: BaseException) -> Finding:
        if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
            error = error.__cause__ or error
        finding = explain(error, self._job)
        if finding.code == Code.EXCEPTION and self._is_a_tests_own(error):
            return replace(finding, code=Code.TEST_FAILED, verdict="mismatch")
        return finding

    def _is_a_tests_own(self, error: BaseException) -> bool:
        """A library may raise `AssertionError` too, as torch does when it was not compiled with CUDA."""
        if not isinstance(error, AssertionError) or not error.__traceback__:
            return isinstance(error, AssertionError | pytest.fail.Exception)
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_for_testing = any(word in frame.f_globals.get("__name__", "") for word in ("test", "tilelang", "npuq"))
        return is_for_testing or self._job.reporter.is_users(frame.f_code.co_filename)


def _ignored_by(item: pytest.Item) -> frozenset[str]:
    codes: set[str] = set()
    for marker in item.iter_markers("npuq"):
        if marker.args or set(marker.kwargs) != {"ignore"}:
            raise pytest.UsageError(f"The marker of {item.nodeid} must read npuq(ignore=[...]).")
        codes.update([named] if isinstance(named := marker.kwargs["ignore"], str) else named)
    if unknown := codes - set(map(str, Code)):
        raise pytest.UsageError(f"{item.nodeid} ignores {min(map(str, unknown))}, which is the code of no finding.")
    return frozenset(codes)


def _message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The error's own words, and then pytest's account of it."""
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
    marked = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    return f"{first_line(crash or ''.join(marked[-1:]))}\n\n{report.longreprtext}".strip()


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"Expected to fail. {report.wasxfail}".strip()
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
