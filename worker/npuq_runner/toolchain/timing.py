"""The one way in which anything is timed. It is written against torch's device modules, not against the NPU."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

Call = Callable[[], Any]
Reading = Callable[[], float]
"""Microseconds. To be asked only once the device is idle."""

WARM_UPS = 10
MIN_SAMPLES, MAX_SAMPLES = 3, 50
MAX_FLUSHES = 16


@dataclass(frozen=True)
class Latency:
    median_us: float
    min_us: float
    p90_us: float
    spread: float | None
    samples: int
    samples_us: list[float]
    method: str


class Clock(Protocol):
    method: str

    def calibrate(self, call: Call) -> None:
        """Make the first call, and learn from it."""

    def span(self, call: Call) -> Reading: ...

    def wait(self) -> None: ...


class HostClock:
    method = "host clock around the call, warm caches"

    def calibrate(self, call: Call) -> None:
        call()

    def span(self, call: Call) -> Reading:
        started = time.perf_counter_ns()
        call()
        elapsed = (time.perf_counter_ns() - started) / 1000
        return lambda: elapsed

    def wait(self) -> None:
        pass


class KernelClock:
    """The device's time alone: it is still flushing its cache when the launch arrives, and never waits for Python."""

    method = "device events around the launch, L2 flushed"

    def __init__(self, flush: torch.Tensor) -> None:
        self._module: Any = torch.get_device_module(flush.device)
        self._flush = flush
        self._flushes = 1

    def calibrate(self, call: Call) -> None:
        call()  # The first one loads code.
        self._flush.zero_()
        flushed = self._between_events(self._flush.zero_)
        self.wait()
        started = time.perf_counter()
        self._between_events(call)
        host_us = (time.perf_counter() - started) * 1e6
        self.wait()
        self._flushes = min(MAX_FLUSHES, math.ceil(2 * host_us / max(flushed(), 1.0)))

    def span(self, call: Call) -> Reading:
        for _ in range(self._flushes):
            self._flush.zero_()
        return self._between_events(call)

    def wait(self) -> None:
        self._module.synchronize()

    def _between_events(self, call: Call) -> Reading:
        start, end = self._module.Event(enable_timing=True), self._module.Event(enable_timing=True)
        start.record()
        call()
        end.record()
        return lambda: float(start.elapsed_time(end)) * 1000


class CallClock(KernelClock):
    """What a caller waits for: launch costs, and work on every stream, are inside the span."""

    method = "device events from idle to idle, L2 flushed"

    def calibrate(self, call: Call) -> None:
        call()

    def span(self, call: Call) -> Reading:
        self._flush.zero_()
        self.wait()

        def call_and_wait() -> None:
            call()
            self.wait()

        return self._between_events(call_and_wait)


def measure(call: Call, clock: Clock, seconds: float, prepare: Call = lambda: None) -> Latency:
    """Time `call`, taking fewer samples if all would take more than `seconds`. `prepare` runs untimed before each."""

    def sample() -> Reading:
        prepare()
        return clock.span(call)

    prepare()
    clock.calibrate(call)
    clock.wait()
    started = time.perf_counter()
    sample()
    clock.wait()
    affordable = int(seconds / max(time.perf_counter() - started, 1e-9))

    for _ in range(min(WARM_UPS - 1, affordable // 6)):
        sample()
    readings = [sample() for _ in range(max(MIN_SAMPLES, min(MAX_SAMPLES, affordable * 5 // 6)))]
    clock.wait()
    return summarise([reading() for reading in readings], clock.method)


def summarise(samples_us: list[float], method: str) -> Latency:
    samples_us = [round(sample, 3) for sample in samples_us]
    ordered = sorted(samples_us)
    median = statistics.median(ordered)
    lower, _, upper = statistics.quantiles(ordered, n=4, method="inclusive")
    return Latency(
        median_us=round(median, 3),
        min_us=ordered[0],
        p90_us=ordered[math.ceil(0.9 * len(ordered)) - 1],
        spread=round((upper - lower) / median, 4) if median else None,
        samples=len(ordered),
        samples_us=samples_us,
        method=method,
    )
