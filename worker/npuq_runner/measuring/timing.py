"""The one way in which anything is timed."""

import math
import statistics
import time
from dataclasses import dataclass

from npuq_runner.records import Call
from npuq_runner.targets.clocks import Clock, Reading

WARM_UPS = 10
MIN_SAMPLES, MAX_SAMPLES = 3, 50


@dataclass(frozen=True)
class Latency:
    median_us: float
    min_us: float
    p90_us: float
    spread: float | None
    samples: int
    samples_us: list[float]
    method: str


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
