"""What one run reported, in bounded space."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from npuq.models.kernel import Kernel
from npuq.models.outcome import Finding, Outcome, RanOn
from npuq_base.findings import OF_UNWRITTEN_MEMORY
from npuq_worker import events

_EVENT: TypeAdapter[events.JobEvent] = TypeAdapter(events.JobEvent)
_LINE_BYTES = 1 << 20
_KEPT_BYTES = 1 << 20
"""For each kind of record. Failures are a kind of their own, so no number of successes can crowd one out."""
FAILED_TESTS = ("failed", "error", "crashed")


_Event = TypeVar("_Event")


class Facts:
    def __init__(self, kind: str, soc: str | None, *, makes_checks: bool = True) -> None:
        self._makes_checks = makes_checks
        self.claims: list[events.Claim] = []
        self.tests: Counter[str] = Counter()
        self.test_failures: list[tuple[str, events.Claim]] = []
        self.laps: list[tuple[events.Lap, float]] = []
        """Each with the time at which it arrived."""
        self._others: list[events.JobEvent] = []
        self._ran_on = RanOn(kind=kind, soc=soc)
        self.outcome = Outcome(ran_on=self._ran_on)
        self.stage = "starting"
        self.end: events.Ended | None = None
        self.running_test: str | None = None
        self.launch = events.LaunchProgressed(type="progress")
        self.suspect = False
        self.garbled = False
        """Whether the job sent something that was no event."""
        self.omitted: Counter[str] = Counter()
        self._stage_began = self._test_began = time.monotonic()
        self._unfinished_line = b""
        self._kept_bytes: Counter[str] = Counter()
        self._kernels: dict[int, tuple[int, int]] = {}
        """For each index, the kernel's place in the outcome and the size of its event."""

    @property
    def test_seconds(self) -> float:
        return time.monotonic() - self._test_began

    def read(self, data: bytes) -> list[tuple[events.JobEvent, int]]:
        """The events that this piece of the stream completes, each with its size."""
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        if len(self._unfinished_line) > _LINE_BYTES:
            self._unfinished_line, self.garbled = b"", True
        parsed = []
        for line in lines:
            try:
                parsed.append((_parse(line), len(line)))
            except (ValueError, RecursionError):
                self.garbled = True
        return parsed

    def enter(self, stage: str) -> None:
        now = time.monotonic()
        timings = self.outcome.timings
        timings[self.stage] = round(timings.get(self.stage, 0.0) + now - self._stage_began, 6)
        self.stage, self._stage_began = stage, now

    def add(self, event: events.JobEvent, size: int) -> None:
        match event:
            case events.StageEntered():
                self.enter(event.stage)
            case events.EnvironmentFound():
                self._ran_on.soc = event.soc or self._ran_on.soc
                if self._has_room("versions", size):
                    self._ran_on.versions |= event.versions
            case events.KernelUpdated():
                self._update_kernel(event.index, event.kernel, size)
            case events.TestStarted():
                self.running_test, self._test_began = event.name, time.monotonic()
            case events.LaunchProgressed():
                self.launch = event
            case events.DeviceSuspected():
                self.suspect = True
            case events.Ended():
                self.end = event
            case _:
                self._record(event, size)

    def note(self, *claims: events.Claim) -> None:
        """An error takes the place of the same finding as a warning."""
        for claim in claims:
            new = claim.finding
            if new.severity == "error" and new.code in OF_UNWRITTEN_MEMORY:
                self.withdraw(partial(_is_warning_of, new))
            self.claims.append(claim)
            self.outcome.findings.append(new)

    def withdraw(self, is_moot: Callable[[Finding], bool]) -> None:
        self.claims = [each for each in self.claims if not is_moot(each.finding)]
        self.outcome.findings = [each.finding for each in self.claims]

    def all_of(self, kind: type[_Event]) -> list[_Event]:
        return [each for each in self._others if isinstance(each, kind)]

    def last(self, kind: type[_Event]) -> _Event:
        return (self.all_of(kind) or [kind()])[-1]

    def kernel(self, index: int) -> Kernel | None:
        return self.outcome.kernels[self._kernels[index][0]] if index in self._kernels else None

    def _record(self, event: events.JobEvent, size: int) -> None:
        outcome = self.outcome
        match event:
            case events.ComparisonTimed() if self._ran_on.kind != "emulator":
                if self._has_room("comparisons", size):
                    outcome.comparisons.append(event.comparison)
            case events.CheckMade() if self._makes_checks:
                if self._has_room("passed checks" if event.check.passed else "failed checks", size):
                    outcome.checks.append(event.check)
            case events.FindingMade():
                if self._has_room("errors" if event.finding.severity == "error" else "warnings", size):
                    self.note(event)
            case events.ShardSelected():
                outcome.shard = event.shard
            case events.TestFinished() if self._makes_checks:
                self.running_test = None
                self.tests[event.test.outcome] += 1
                if self._has_room("failed tests" if event.test.outcome in FAILED_TESTS else "tests", size):
                    outcome.tests.append(event.test)
                    self.test_failures += [(event.test.name, event.cause)] if event.cause else []
            case events.Lap() if self._has_room("laps", size):
                self.laps.append((event, time.monotonic()))
            case _ if self._has_room(f"{event.type} events", size):
                self._others.append(event)

    def _update_kernel(self, index: int, kernel: Kernel, size: int) -> None:
        if self._ran_on.kind == "emulator":
            kernel.latency = kernel.reference_latency = kernel.speedup = kernel.throughput = None
            kernel.pipes = {}
        kernels = self.outcome.kernels
        place, old_size = self._kernels.get(index, (len(kernels), 0))
        # A kernel's record holds its compile log and its samples.
        if self._has_room("kernel records", size - old_size, limit=4 * _KEPT_BYTES):
            self._kernels[index] = place, size
            kernels[place : place + 1] = [kernel]

    def _has_room(self, kind: str, size: int, limit: int = _KEPT_BYTES) -> bool:
        if self._kept_bytes[kind] >= limit and size > 0:
            self.omitted[kind] += 1
            return False
        self._kept_bytes[kind] += size
        return True


def _is_warning_of(other: Finding, one: Finding) -> bool:
    return one.severity != "error" and (one.code, one.file, one.line) == (other.code, other.file, other.line)


def _parse(line: bytes) -> events.JobEvent:
    """Python's JSON has what others' lacks, and the service could not serve: NaN, infinity and lone surrogates."""
    document = json.loads(line, parse_constant=_finite, parse_float=_finite)
    return _EVENT.validate_json(json.dumps(document, ensure_ascii=False).encode(errors="replace"), extra="ignore")


def _finite(text: str) -> Any:
    number = float(text)
    return number if math.isfinite(number) else None
