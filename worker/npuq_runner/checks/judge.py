"""Decides what one of the script's own comparisons counts for."""

import os
from collections.abc import Callable, Set
from dataclasses import replace

from npuq_base.findings import Code
from npuq_runner.checks.finder import AssertionFinder
from npuq_runner.checks.log import Check, CheckLog
from npuq_runner.checks.opinion import Grade, Opinion
from npuq_runner.checks.provenance import Line, Provenance, stack_lines
from npuq_runner.checks.trace import Trace, merged, told_apart
from npuq_runner.records import KernelRecord

_MOST_PROVISIONAL = 50


class Judge:
    def __init__(
        self, log: CheckLog, provenance: Provenance, waives: Callable[[], bool], has_reloaded: Callable[[], bool]
    ) -> None:
        self.log = log
        self.provenance = provenance
        self.waives = waives
        """Whether kernels were launched without arithmetic, so that comparisons must let the script go on."""
        self._has_reloaded = has_reloaded
        """Whether the script has read a file, or bytes, into which it may have put an output."""
        self._process = os.getpid()
        self._doubted: set[Line] = set()
        self._expected_to_raise: set[Line] = set()
        self._tried: set[Line] = set()
        self._excused: dict[Line, tuple[Check, Trace, Trace]] = {}
        self._provisional: list[Check] = []
        self._passed: set[object] = set()
        """The fingerprints of the comparisons that passed."""

    def read(self, finder: AssertionFinder, file: str) -> None:
        if finder.mentions("numpy"):
            self.provenance.follow_numpy()
        self._doubted |= {(file, line) for line in finder.doubted_lines()}
        self._expected_to_raise |= {(file, line) for line in finder.lines_expected_to_raise()}
        self._tried |= {(file, line) for line in finder.lines_tried()}

    def doubts(self, lines: Set[Line]) -> bool:
        return not self._doubted.isdisjoint(lines)

    def expects_error(self) -> bool:
        """Whether the running code is under a `pytest.raises`, or the like."""
        return not self._expected_to_raise.isdisjoint(stack_lines())

    def may_be_caught(self) -> bool:
        return bool(self._tried) and not self._tried.isdisjoint(stack_lines())

    def submit(self, check: Check, one: Trace, other: Trace, own_lines: Set[Line] = frozenset()) -> None:
        """Take a comparison between values with these traces. An assertion's own lines cannot excuse it."""
        self.provenance.read.update(one.origin, other.origin)
        excuses = self._expected_to_raise | (self._doubted - own_lines) if not check.passed else set()
        if excuses and (lines := excuses.intersection(stack_lines())):
            self._excused |= dict.fromkeys(lines, (check, one, other))
            self.log.discounted = "it only showed that some values differ"
        else:
            self._count(check, one, other)

    def withdraw_excuses(self, lines: Set[Line]) -> None:
        """An assertion has failed, so the comparisons on the lines that feed it were not meant to fail."""
        for line in lines & self._excused.keys():
            self._count(*self._excused.pop(line))

    def settle(self, ended_well: bool) -> None:
        """A script may try a strict tolerance, print the answer, and then assert a looser one on the same values."""
        checks, self._provisional = self._provisional, []
        for check in checks:
            if ended_well and check.difference and check.difference.fingerprint in self._passed:
                message = f"{check.name} failed, and a looser check of the same values passed. {check.message}"
                self.log.note(Code.LIMIT_EXCEEDED, message, check.location)
            else:
                self.log.record(check)

    def _count(self, check: Check, one: Trace, other: Trace) -> None:
        kernels, difference = told_apart(one.origin, other.origin), check.difference
        check = replace(check, kernels=(*one.origin, *other.origin))
        if not (one.origin or other.origin):
            self.log.record_untraced(check)
        elif check.passed and not kernels:
            self.log.discounted = "its checks only compared a kernel's output with that kernel's output"
        elif check.passed:
            self._count_pass(check, merged([one, other]), kernels)
        elif check.is_provisional and difference and not (difference.unwritten or difference.not_finite):
            self._defer(check)
        else:
            self.log.record(check)

    def _defer(self, check: Check) -> None:
        if os.getpid() == self._process and len(self._provisional) < _MOST_PROVISIONAL:
            self._provisional.append(check)
        else:
            self.log.record(check)

    def _count_pass(self, check: Check, trace: Trace, kernels: list[KernelRecord]) -> None:
        opinion = trace.opinion or trace.opinion_on_summaries()
        fingerprint = opinion.fingerprint if opinion else check.difference and check.difference.fingerprint
        if fingerprint and fingerprint[1] == 0 and self._has_reloaded():
            self.log.discounted = "its reference equals the output bit for bit, and may be that output, read back"
        elif opinion and opinion.grade == Grade.NOT_FINITE and trace.opinion:
            remark = f"It passes only because it is blind to NaN and infinity. {opinion.description}"
            self.log.record(replace(check, passed=False, difference=None, remark=remark, code=Code.OUTPUT_NOT_FINITE))
        elif opinion and opinion.grade >= Grade.FAR:
            self.log.discounted = "its check passed values that are far from their reference"
            self.log.doubt(check, _of_a_weak_check(check, opinion), trace.parts, is_grave=bool(trace.opinion))
        else:
            if weakness := _weakness(check, trace, opinion):
                self.log.doubt(check, weakness, trace.parts)
            self.log.record(check, kernels, trace.parts, is_thorough=not weakness)
            if not (check.difference and check.difference.zeros_would_pass and check.difference.largest_expected):
                self._passed.add(fingerprint)
            if not opinion:
                self.log.warn_of_loose_tolerance(check)


def _weakness(check: Check, trace: Trace, opinion: Opinion | None) -> str | None:
    """Why a check that passed shows less than that the output is right."""
    if opinion:
        return _of_a_weak_check(check, opinion) if opinion.grade == Grade.CLOSE else None
    if check.difference and check.difference.mismatched:
        return f"{check.name} lets some elements be wrong. {check.difference.describe()}"
    if trace.summarised or check.is_summary:
        return f"{check.name} tests only a summary of the output, in which errors may cancel."
    return None


def _of_a_weak_check(check: Check, opinion: Opinion) -> str:
    return f"{check.name} passed, but npuq compared the same tensors element by element. {opinion.description}"
