"""A kernel under its chip's roofs, on logarithmic axes."""

import math
from dataclasses import dataclass

from npuq.models.kernel import Kernel
from npuq_service.pages.charts import is_drawable, percent


@dataclass(frozen=True)
class _Decades:
    low: int
    high: int

    @classmethod
    def around(cls, *values: float) -> "_Decades":
        return cls(math.floor(math.log10(min(values) / 1.5)), math.ceil(math.log10(max(values) * 1.5)))

    def place(self, value: float) -> float:
        return percent(math.log10(value) - self.low, self.high - self.low)

    def ticks(self) -> dict[float, str]:
        powers = range(self.low, self.high + 1, math.ceil((self.high - self.low) / 5))
        return {self.place(10.0**power): f"{10.0**power:g}" for power in powers}


@dataclass(frozen=True)
class Roofline:
    intensity: float
    """Operations for each byte that must move."""
    tflops: list[float]
    """The measured rate, or the two ends of the estimate."""
    x: float
    ys: list[float]
    peak_y: float
    slopes: dict[str, tuple[float, float, float]]
    """For memory and the cache: the x and y at which each enters the plot, and the x at which it meets the peak."""
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]


def rates_of(kernel: Kernel, amount: float | None) -> list[float]:
    """That amount for each microsecond: by the latency, or else by both ends of the estimate, lowest first."""
    estimate = kernel.estimate
    times = [kernel.latency.median_us] if kernel.latency else [estimate.high_us, estimate.low_us] if estimate else []
    if not (amount and all(map(is_drawable, [amount, *times]))):
        return []
    return [amount / time for time in times if time]


def draw_roofline(kernel: Kernel) -> Roofline | None:
    work, roofs = kernel.work, kernel.estimate
    if not (work and roofs):
        return None
    given = (work.flops, work.unique_bytes, roofs.peak_tflops, roofs.memory_gb_per_s, roofs.cache_gb_per_s)
    figures = [float(each) for each in given if each and is_drawable(each)]
    if len(figures) < len(given):
        return None
    flops, moved, peak, memory, cache = figures
    flops *= 1 - (work.padding or 0)
    if not (tflops := [rate / 1e6 for rate in rates_of(kernel, flops)]):
        return None
    terabytes = {"memory": memory / 1e3, "cache": cache / 1e3}
    across = _Decades.around(flops / moved, *(peak / rate for rate in terabytes.values()))
    up = _Decades.around(peak, peak / 10, *tflops)
    slopes = {}
    for name, rate in terabytes.items():
        enters = max(10.0**across.low, 10.0**up.low / rate)
        slopes[name] = across.place(enters), up.place(enters * rate), across.place(peak / rate)
    spot = across.place(flops / moved), [up.place(each) for each in tflops]
    return Roofline(flops / moved, tflops, *spot, up.place(peak), slopes, across.ticks(), up.ticks())
