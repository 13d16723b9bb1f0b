"""What only another run can settle: the outputs that may have been checked, and the failures that may be wanted."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from npuq_base.findings import Code, Finding
from npuq_runner.checks.coverage import Coverage, gap
from npuq_runner.checks.log import Check, CheckLog
from npuq_runner.checks.taint import Parts, Taint, outputs_of
from npuq_runner.compare.opinion import Grade
from npuq_runner.records import CHOSEN, KernelRecord, Launch, Parameter
from npuq_runner.reporter import Reporter

_MOST_ROUNDS = 64


def key_of(kernel: KernelRecord, name: str) -> str:
    return f"{kernel.digest} {name}"


@dataclass
class _Output:
    rounds: set[int] = field(default_factory=set)
    """A round is the launches between two looks at an output."""
    upstream: set[tuple[KernelRecord, str]] = field(default_factory=set)
    tests: dict[str | None, None] = field(default_factory=dict)
    """Those that looked at it in a way that proves nothing yet. A script is one test, with no name."""
    sites: set[str] = field(default_factory=set)
    """Where npuq saw its elements agree with something."""
    has_nan: bool = False
    far: tuple[Finding, Parts] | None = None


class Unproven:
    def __init__(self, log: CheckLog, reporter: Reporter, kernels: Sequence[KernelRecord]) -> None:
        self.test: str | None = None
        self.has_nan = False
        self._log, self._reporter, self._kernels = log, reporter, kernels
        self._outputs: defaultdict[tuple[KernelRecord, str], _Output] = defaultdict(_Output)
        self._launched: dict[tuple[KernelRecord, str], str | None] = {}
        self._round, self._has_looked = 0, False
        self._coverage = Coverage()
        self._sites: dict[bool, set[str]] = {True: set(), False: set()}
        self._checks: dict[str, Check] = {}
        self._asked: set[tuple[str, str | None]] = set()

    def launched(self, launch: Launch, inputs: Taint) -> None:
        self._round, self._has_looked = self._round + self._has_looked, False
        for name in launch.written:
            output, self._launched[launch.kernel, name] = self._outputs[launch.kernel, name], self.test
            output.rounds.add(self._round % _MOST_ROUNDS)
            output.upstream.update(each[:2] for each in outputs_of(inputs) if each.kernel is not launch.kernel)

    def note_site(self, check: Check) -> None:
        self._has_looked = True
        self._sites[check.passed].add(check.site)

    def note_values(self, tensor: torch.Tensor, taint: Taint) -> None:
        self._has_looked = True
        if tensor.is_floating_point() and (tensor != tensor).any():
            self.has_nan = True
            for output in self._concerned(taint):
                output.has_nan = True

    def add(self, check: Check | None, taint: Taint, *, is_seen: bool = False) -> None:
        """Take a check that passed, or with None, a value that left torch outside of any."""
        opinion = taint.opinion
        if check:
            self._checks.setdefault(check.site, check)
        elif opinion:
            is_seen = opinion.grade == Grade.AGREES
        if is_seen:
            self._coverage.add(taint.parts)
        for output in self._concerned(taint):
            output.tests[self.test] = None
            output.has_nan |= bool(opinion and (opinion.hides_nan or opinion.grade == Grade.NOT_FINITE))
            if is_seen and taint.origin:
                output.sites.add(check.site if check else "")
            elif opinion and opinion.grade >= Grade.FAR:
                output.far = self._of_a_far_reading(opinion.grade, opinion.description), taint.parts

    def ask(self, check: Check, test: str | None) -> None:
        """The script went on after this check had failed."""
        if (check.site, test) not in self._asked:
            self._asked.add((check.site, test))
            findings = self._documents(self._log.explain(check))
            self._reporter.send("question", site=check.site, test=test, check=check.document(), findings=findings)

    def report(self) -> set[tuple[KernelRecord, str]]:
        """Ask for the controls that could add to what the plain checks showed. Gives the outputs that they are for."""
        wanted = set()
        for kernel in (each for each in self._kernels if each.tuning in (None, CHOSEN)):
            for parameter in (each for each in kernel.parameters if each.name in kernel.written):
                output, share = self._outputs[kernel, parameter.name], kernel.written[parameter.name].compared
                far = [output.far[0]] if output.far and not self._is_touched(output.far[1]) else []
                if output.tests and (missed := gap(kernel, parameter, share)):
                    wanted.add((kernel, parameter.name))
                    self._send(kernel, parameter, output, missed, far)
                elif far:
                    finding = Finding(Code.LIMIT_EXCEEDED, far[0].message, "warning", far[0].location)
                    self._reporter.finding(finding.unless_in(kernel.excused))
        for site, check in self._checks.items() if wanted else ():
            self._reporter.send("unproven_check", site=site, check=check.document())
        if wanted or self._asked:
            self._reporter.send("sites", held=sorted(self._sites[True]), failed=sorted(self._sites[False]))
        return wanted

    def _is_touched(self, parts: Parts) -> bool:
        return self._log.coverage.touches(parts) or self._coverage.touches(parts)

    def _concerned(self, taint: Taint) -> list[_Output]:
        """What was made out of sight may be any output of this test's, or of the code before all tests."""
        if taint.origin:
            return [self._outputs[each[:2]] for each in outputs_of(taint)]
        return [self._outputs[each] for each, test in self._launched.items() if test in (None, self.test)]

    def _of_a_far_reading(self, grade: Grade, description: str) -> Finding:
        message = f"The script set an output against values that are far from it. {description}"
        location = self._reporter.user_location()
        if grade == Grade.NOT_FINITE:
            return Finding(Code.OUTPUT_NOT_FINITE, message, location=location, verdict="mismatch")
        return Finding(Code.WEAK_CHECK, message, location=location, verdict="unverified")

    def _send(
        self, kernel: KernelRecord, parameter: Parameter, output: _Output, missed: list[Finding], far: list[Finding]
    ) -> None:
        record = kernel.written[parameter.name]
        share = max(record.compared, self._coverage.best(kernel, parameter.name))
        subject = f"`{parameter.name}`, an output of {kernel.name}"
        message = f"The checks of {subject}, did not notice when only a few of its elements were wrong."
        weak = [each for each in far if each.verdict != "mismatch"]
        blind = Finding(Code.NAN_IGNORED, f"The checks of {subject}, are blind to the NaN in it.", "warning")
        self._reporter.send(
            "unproven",
            key=key_of(kernel, parameter.name),
            kernel=kernel.index,
            name=parameter.name,
            rounds=sorted(output.rounds),
            upstream=[(each.index, name) for each, name in output.upstream],
            tests=list(filter(None, output.tests)),
            sites=sorted(output.sites),
            compared=round(share * record.elements),
            if_seen=self._documents(gap(kernel, parameter, share) if share else []),
            if_weak=self._documents(
                weak or [Finding(Code.WEAK_CHECK, message, "warning", kernel.location)], kernel.excused
            ),
            if_missed=self._documents([*self._with_causes(far), *missed]),
            if_nan_is_missed=self._documents(
                [replace(blind, location=kernel.location)] * output.has_nan, kernel.excused
            ),
        )

    def _with_causes(self, far: list[Finding]) -> list[Finding]:
        return [*self._log.gaps, *far] if far and far[0].verdict == "mismatch" else far

    def _documents(self, findings: Iterable[Finding], ignored: Container[str] = ()) -> list[dict[str, Any]]:
        return [self._reporter.document(finding.unless_in(ignored)) for finding in findings]
