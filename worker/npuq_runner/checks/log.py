"""The checks that count towards the verdict."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npuq_base.chips import APPROXIMATION
from npuq_base.findings import OF_UNWRITTEN_MEMORY, Code, Finding, SourceLocation
from npuq_runner.checks.coverage import Coverage
from npuq_runner.checks.taint import Parts
from npuq_runner.compare.difference import Difference
from npuq_runner.launches import Launches
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter

# A loop may check a million times. All of them count, and this many are listed.
_MOST_LISTED = {True: 500, False: 50}
_OF_NAN = (Code.FIRST_NAN, Code.UNINITIALISED_MEMORY)
_SECONDS_TO_INVESTIGATE = 15.0
"""For all of a job's failed checks together."""


def site_of(name: str, location: SourceLocation | None) -> str:
    """Names a check in every run of the job."""
    return ":".join(map(str, [*(location or ()), name]))


@dataclass(frozen=True)
class Check:
    passed: bool
    name: str
    location: SourceLocation | None = None
    difference: Difference | None = None
    remark: str = ""
    """What went wrong, beyond what the difference shows."""
    code: Code | None = None
    """The code of its finding, for a failure of a kind that the difference does not show."""
    kernels: tuple[KernelRecord, ...] = ()
    """Those that made the values."""

    @property
    def site(self) -> str:
        return site_of(self.name, self.location)

    @property
    def may_show_nan(self) -> bool:
        return not self.difference or bool(self.difference.unwritten or self.difference.not_finite)

    @property
    def message(self) -> str:
        shown = self.difference.describe() if self.difference and self.difference.mismatched else ""
        return f"{self.remark} {shown}".strip()

    def finding(self) -> Finding:
        code = Code.CHECK_FAILED
        if self.difference and self.difference.unwritten:
            code = Code.OUTPUT_UNWRITTEN
        elif self.difference and self.difference.not_finite:
            code = Code.OUTPUT_NOT_FINITE
        return Finding(self.code or code, f"{self.name}: {self.message}", location=self.location, verdict="mismatch")

    def document(self) -> dict[str, Any]:
        fields = {"passed": self.passed, "name": self.name, "message": None if self.passed else self.message}
        return (
            fields
            | (self.location._asdict() if self.location else {})
            | (self.difference.document() if self.difference else {})
        )


class CheckLog:
    def __init__(
        self,
        reporter: Reporter,
        kernels: Sequence[KernelRecord],
        launches: Launches,
        may_compile: Callable[[], bool],
        seconds_left: Callable[[], float],
    ) -> None:
        self._seconds_left = seconds_left
        self._seconds_to_investigate = _SECONDS_TO_INVESTIGATE
        self._reporter = reporter
        self._kernels, self._launches = kernels, launches
        self._may_compile = may_compile
        self._counts = {True: 0, False: 0}
        self._failed_at: set[str] = set()
        self._unrelated: list[Check] = []
        self._of_kernels = 0
        self.gaps: dict[Finding, bool] = {}
        """Whether every test that left it ignores it."""
        self._held_back: list[Check] | None = None
        self._approximations: set[tuple[Finding, KernelRecord | None]] = set()
        self._of_this_test: set[Finding] = set()
        self._too_rough: dict[Finding, None] = {}
        reporter.interceptors.append(self._defer_approximation)
        self.coverage = Coverage()
        self.on_trial: Callable[[Finding], object] | None = None
        """While an autotuner runs, this takes the failed checks."""
        self.shortfall: str | None = None
        """Why the last comparison that passed was not counted."""

    @property
    def passed(self) -> int:
        return self._of_kernels if self._kernels else self._counts[True]

    def record(self, check: Check, kernels: Iterable[KernelRecord] = (), parts: Parts | None = None) -> None:
        """Count a check of what the job is about: these kernels' outputs, or a model's."""
        self._of_kernels += check.passed
        if check.passed:
            self.note_tolerance(check, parts or {})
            self.count_as_compared(kernels, parts or {})
        self._report(check)

    def count_as_compared(self, kernels: Iterable[KernelRecord], parts: Parts) -> None:
        self.coverage.add(parts)
        for output, _ in parts:
            if record := output.kernel.written.get(output.name):
                record.compared = self.coverage.best(output.kernel, output.name)
        for kernel in kernels:
            kernel.mark_checked()

    def note_tolerance(self, check: Check, parts: Parts) -> None:
        if check.difference and check.difference.is_tighter_than(APPROXIMATION):
            for finding, kernel in self._approximations:
                is_reached = any(each.kernel is kernel and each.name not in finding.spares for each, _ in parts)
                if is_reached or (not parts and finding in self._of_this_test):
                    self._too_rough[finding.unless_in(self._reporter.excused)] = None

    def record_unrelated(self, check: Check) -> None:
        """Take a passed check of values that no kernel made. It counts only in a job that turns out to compile none."""
        if self._held_back is not None or not (self._kernels or self._may_compile()):
            self._report(check)
        elif len(self._unrelated) < _MOST_LISTED[True]:
            self._unrelated.append(check)

    def allow_gaps(self) -> None:
        """Masked and paged outputs are legal, so unwritten memory is an error only if it fails a check."""

        def defer(finding: Finding) -> bool:
            if is_gap := finding.code in OF_UNWRITTEN_MEMORY:
                self.gaps[finding] = self.gaps.get(finding, True) and finding.code in self._reporter.excused
            return is_gap

        self._reporter.interceptors.append(defer)

    def _defer_approximation(self, finding: Finding) -> bool:
        if is_approximation := finding.code == Code.APPROXIMATE_INSTRUCTION:
            finding = replace(finding, severity="warning")  # It is the test with the tight check that may ignore it.
            self._approximations.add((finding, self._launches.latest))
            self._of_this_test.add(finding)
        return is_approximation

    def hold(self) -> None:
        """Keep failed checks back until it is known how the running test ends."""
        self._held_back, self._of_this_test = [], set()

    def release(self, *, failures_count: bool) -> list[Finding]:
        """The findings of the checks that were kept back, for the caller to report."""
        checks, self._held_back = self._held_back or [], None
        for check in checks if failures_count else ():
            self._list(check)
            for note in self._investigate(check):
                self._reporter.publish(note)
        return [check.finding() for check in checks]

    def holds_a_failure(self) -> bool:
        return bool(self._held_back)

    def close(self) -> None:
        for finding in self._too_rough:
            self._reporter.publish(finding)
        for gap, is_ignored in self.gaps.items():
            self._reporter.publish(replace(gap, severity="note" if is_ignored else "warning", verdict=None))
        if not self._kernels:
            for check in self._unrelated:
                self._report(check)
        elif self._unrelated:
            self.shortfall = self.shortfall or "its checks compared nothing that a kernel had written"

    def _report(self, check: Check) -> None:
        if not check.passed and self.on_trial:
            self.on_trial(check.finding())
        elif not check.passed and self._held_back is not None:
            self._held_back += [check][: _MOST_LISTED[False] - len(self._held_back)]
        elif self._list(check) and not check.passed and check.site not in self._failed_at:
            self._failed_at.add(check.site)
            for finding in self.explain(check):
                self._reporter.publish(finding)
            if check.may_show_nan:
                self.gaps.clear()

    def explain(self, check: Check) -> list[Finding]:
        """The first error becomes the job's summary, so a known cause goes before the check itself."""
        notes, causes = self._investigate(check), []
        if check.may_show_nan:
            reads = [note for note in notes if note.code == Code.UNINITIALISED_MEMORY]
            causes = [gap for gap in self.gaps if not reads or gap.code != Code.UNINITIALISED_MEMORY]
            causes += [replace(read, severity="error", verdict="mismatch") for read in reads]
            notes = [note for note in notes if note not in reads]
        return [*causes, check.finding(), *notes]

    def _investigate(self, check: Check) -> list[Finding]:
        notes = []
        for kernel in check.kernels:
            began = time.monotonic()
            notes += kernel.investigate(min(self._seconds_to_investigate, self._seconds_left() / 4))
            self._seconds_to_investigate -= time.monotonic() - began
        return [
            replace(note, location=note.location and self._reporter.location(*note.location))
            for note in notes
            if check.may_show_nan or note.code not in _OF_NAN
        ]

    def _list(self, check: Check) -> bool:
        """Count the check, and send it if there is room."""
        self._counts[check.passed] += 1
        if has_room := self._counts[check.passed] <= _MOST_LISTED[check.passed]:
            self._reporter.send("check", check=check.document())
        return has_room

    def warn_of_loose_tolerance(self, check: Check) -> None:
        if check.passed and check.difference and check.difference.zeros_would_pass:
            message = (
                f"{check.name} would pass an output of zeros too: every expected value is within its tolerance of 0."
            )
            self._reporter.warn(Code.LOOSE_TOLERANCE, message, check.location)
