"""Decides what one of the script's own comparisons counts for."""

from collections.abc import Callable, Set

from npuq_runner.checks.finder import AssertionFinder
from npuq_runner.checks.log import Check, CheckLog
from npuq_runner.checks.provenance import Line, Origin, Provenance, stack_lines, told_apart


class Judge:
    def __init__(self, log: CheckLog, provenance: Provenance, waives: Callable[[], bool]) -> None:
        self.log = log
        self.provenance = provenance
        self.waives = waives
        """Whether kernels were launched without arithmetic, so that comparisons must let the script go on."""
        self._doubted: set[Line] = set()
        self._expected_to_raise: set[Line] = set()
        self._excused: dict[Line, tuple[Check, Origin, Origin]] = {}

    def read(self, finder: AssertionFinder, file: str) -> None:
        self._doubted |= {(file, line) for line in finder.doubted_lines()}
        self._expected_to_raise |= {(file, line) for line in finder.lines_expected_to_raise()}

    def doubts(self, lines: Set[Line]) -> bool:
        return not self._doubted.isdisjoint(lines)

    def expects_error(self) -> bool:
        """Whether the running code is under a `pytest.raises`, or the like."""
        return not self._expected_to_raise.isdisjoint(stack_lines())

    def submit(self, check: Check, one: Origin, other: Origin, own_lines: Set[Line] = frozenset()) -> None:
        """Take a comparison between values of these origins. An assertion's own lines cannot excuse it."""
        self.provenance.read.update(one, other)
        excuses = self._expected_to_raise | (self._doubted - own_lines) if not check.passed else set()
        if excuses and (lines := excuses.intersection(stack_lines())):
            self._excused |= dict.fromkeys(lines, (check, one, other))
            self.log.discounted = "it only showed that some values differ"
        else:
            self._count(check, one, other)

    def withdraw_excuses(self, lines: Set[Line]) -> None:
        """The assertion that these lines feed has failed, so their failure was not what it wanted."""
        for line in lines & self._excused.keys():
            self._count(*self._excused.pop(line))

    def _count(self, check: Check, one: Origin, other: Origin) -> None:
        kernels = told_apart(one, other)
        if check.passed and one and not kernels:
            self.log.discounted = "its checks only compared a kernel's output with that kernel's output"
        elif one or other:
            self.log.record(check, kernels)
            if check.difference and check.difference.largest_expected > 0:
                self.log.warn_of_loose_tolerance(check)
        else:
            self.log.record_untraced(check)
