"""How one call is timed: by the host's clock, or by a device's events."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch

from npuq_runner.records import Call

Reading = Callable[[], float]
"""Microseconds. To be asked only once the device is idle."""

MAX_FLUSHES = 16


class Clock:
    method = "host clock around the call, warm caches"

    def calibrate(self, call: Call) -> None:
        """Make the first call, and learn from it."""
        call()

    def span(self, call: Call) -> Reading:
        started = time.perf_counter_ns()
        call()
        elapsed = (time.perf_counter_ns() - started) / 1000
        return lambda: elapsed

    def wait(self) -> None:
        pass


class KernelClock(Clock):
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
