"""Sorts a script's own comparisons: those that plainly count, those that need a control, and those that failed."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.checks.coverage import Coverage
from npuq_runner.checks.log import Check, CheckLog
from npuq_runner.checks.provenance import Provenance
from npuq_runner.checks.taint import CLEAN, FOREIGN, Parts, Taint, merged, told_apart
from npuq_runner.checks.unproven import Unproven
from npuq_runner.compare.opinion import Grade, Opinion
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter

_MOST_FAILURES = 50


@dataclass(eq=False)
class _Failure:
    check: Check
    taint: Taint


class Evidence:
    def __init__(
        self, log: CheckLog, provenance: Provenance, reporter: Reporter, kernels: Sequence[KernelRecord]
    ) -> None:
        self.provenance = provenance
        self.unproven = Unproven(log, reporter, kernels)
        self.failures: list[_Failure] = []
        """The script may have wanted these, so they wait for its end, or for that of the running test."""
        self.expected_errors = 0
        """How many blocks such as `pytest.raises` are open."""
        self.readings: deque[tuple[Any, Taint]] = deque(maxlen=16)
        """The latest values that left torch."""
        self.log, self._reporter, self._kernels = log, reporter, kernels
        self._process = os.getpid()
        self._thorough = Coverage()
        self._weak: dict[tuple[SourceLocation | None, str], tuple[Finding, Parts]] = {}
        self._passed: set[object] = set()
        """The fingerprints of the comparisons that passed."""

    def taint_of(self, value: Any) -> Taint:
        """Python's arithmetic is not followed, so a number may owe anything unless it came straight from torch."""
        if not isinstance(value, float | np.floating | list | bytes):
            return self.provenance.of(value)
        fresh = next((taint for each, taint in self.readings if each is value), None)
        return fresh or merged([self.provenance.of(value), FOREIGN if self.readings else CLEAN])

    def submit(self, check: Check, one: Taint, other: Taint = CLEAN, *, is_plain: bool = False) -> None:
        """Take a comparison between values with these taints."""
        taint, kernels = merged([one, other]), told_apart(one.origin, other.origin)
        self.provenance.read.update(taint.origin)
        self.unproven.note_site(check)
        check = replace(check, kernels=tuple(taint.origin))
        if not check.passed:
            self._fail(check, taint)
        elif not (taint.origin or taint.is_foreign):
            self.log.record_unrelated(check)
        elif taint.origin and not kernels:
            self.log.shortfall = "its checks only compared a kernel's output with that kernel's output"
        else:
            self._pass(check, taint, kernels, is_plain)

    def settle(self, error: BaseException | None, test: str | None = None) -> None:
        """The script or a test has ended, well or with that error."""
        failures, self.failures = self.failures, []
        if error and not failures and self._reporter.is_objection(error):
            failures = self._behind(error)
        for failure in failures:
            check = failure.check
            if test and check.name == "assert" and not self._concerns_a_kernel(failure):
                continue  # pytest reports a test's other assertions itself.
            if self._kernels and not self._concerns_a_kernel(failure):
                # A library may compare values only to choose its path.
                if test and not error and check.location and Path(check.location.file).name in test:
                    message = f"{test} passed, though a comparison in it failed. {check.finding().message}"
                    self._reporter.warn(Code.FAILED_CHECK_IGNORED, message, check.location)
            elif error:
                self.log.record(check)
            elif self._is_outweighed(failure):
                message = f"{check.name} failed, and another check of the same output passed. {check.message}"
                self._reporter.note(Code.LIMIT_EXCEEDED, message, check.location)
            else:
                self.unproven.ask(check, test)
        self.readings.clear()

    def close(self) -> None:
        for finding, parts in self._weak.values():
            if not self._thorough.is_whole(parts):
                self._reporter.publish(finding)

    def _fail(self, check: Check, taint: Taint) -> None:
        if self.expected_errors:
            self.log.shortfall = "it only showed that some values differ"
        elif self.log.on_trial or os.getpid() != self._process:
            self.log.record(check)
        elif len(self.failures) < _MOST_FAILURES or all(each.check.site != check.site for each in self.failures):
            self.failures.append(_Failure(check, taint))

    def _concerns_a_kernel(self, failure: _Failure) -> bool:
        taint, difference = failure.taint, failure.check.difference
        return bool(taint.origin) or (
            taint.is_foreign and (not difference or difference.total in self.provenance.sizes)
        )

    def _is_outweighed(self, failure: _Failure) -> bool:
        """A script may try a strict tolerance before its own, or ask whether a right output equals something else."""
        difference, parts = failure.check.difference, failure.taint.parts
        if difference and (difference.unwritten or difference.not_finite):
            return False
        is_shown_right = bool(parts) and self._thorough.is_whole(parts) and self.log.coverage.is_whole(parts)
        return is_shown_right or (difference is not None and difference.fingerprint in self._passed)

    def _behind(self, error: BaseException) -> list[_Failure]:
        """The check that the script must have made in Python, if it gives up after it has looked at an output."""
        taint = self.readings[-1][1] if self.readings else CLEAN
        if taint.opinion.grade == Grade.AGREES if taint.opinion else not isinstance(error, AssertionError):
            return []
        said = " ".join(f"{type(error).__name__}: {str(error)[:600]}".split()).rstrip(":.")
        remark = f"{said}. {taint.opinion.description if taint.opinion else ''}"
        check = Check(False, "check", self._reporter.user_location(error), remark=remark, kernels=tuple(taint.origin))
        return [_Failure(check, taint)] if taint is not CLEAN else []

    def _pass(self, check: Check, taint: Taint, kernels: list[KernelRecord], is_plain: bool) -> None:
        difference, opinion = check.difference, taint.opinion or taint.opinion_on_summaries()
        if opinion and opinion.grade == Grade.NOT_FINITE and taint.opinion:
            remark = f"It passes only because it is blind to NaN and infinity. {opinion.description}"
            self.log.record(replace(check, passed=False, difference=None, remark=remark, code=Code.OUTPUT_NOT_FINITE))
            return
        if opinion and opinion.grade >= Grade.FAR:
            self.log.shortfall = "its check passed values that are far from their reference"
            self._warn(check, _of_a_weak_check(check, opinion), taint.parts, bars_a_pass=bool(taint.opinion))
            return
        is_loose = bool(difference and difference.zeros_would_pass and difference.largest_expected)
        if opinion and opinion.grade == Grade.CLOSE:
            self._warn(check, _of_a_weak_check(check, opinion), taint.parts)
        elif difference and difference.mismatched and not opinion:
            self._warn(check, f"{check.name} lets some elements be wrong. {difference.describe()}", taint.parts)
        elif opinion or (difference and difference.total > 1 and not taint.summarised) or is_plain:
            self._thorough.add({} if is_loose else taint.parts)
        if not is_loose:
            self._passed.add(opinion.fingerprint if opinion else difference and difference.fingerprint)
        if not opinion:
            self.log.warn_of_loose_tolerance(check)
        is_plain = taint.opinion.is_plain and not taint.opinion.hides_nan if taint.opinion else is_plain
        if is_plain:
            self.log.record(check, kernels, taint.parts)
        else:
            self.log.note_tolerance(check, taint.parts)
            is_seen = not opinion.hides_nan if opinion else bool(difference and difference.total > 1)
            self.unproven.add(check, taint, is_seen=is_seen and (bool(opinion) or not taint.summarised))

    def _warn(self, check: Check, message: str, parts: Parts, bars_a_pass: bool = False) -> None:
        """Of a weak check, unless a thorough one covers the same outputs."""
        finding = Finding(Code.WEAK_CHECK, message, "warning", check.location).unless_in(self._reporter.excused)
        key = check.location, finding.severity
        earlier = self._weak.get(key)
        if not earlier or (bars_a_pass and not earlier[0].verdict) or self._thorough.is_whole(earlier[1]):
            barring = replace(finding, severity="error", verdict="unverified")
            self._weak[key] = barring if bars_a_pass else finding, parts

    def read(self, tensor: torch.Tensor, value: Any, taint: Taint) -> None:
        """Python has learnt something of an output. It may be making a check that no hook sees."""
        self.readings.append((value, taint))
        self.unproven.note_values(tensor, taint)


def _of_a_weak_check(check: Check, opinion: Opinion) -> str:
    return f"{check.name} passed, but npuq compared the same tensors element by element. {opinion.description}"
