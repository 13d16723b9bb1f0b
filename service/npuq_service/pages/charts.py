"""The geometry of the pages' drawings. Positions are percentages, so the SVG scales and its text does not."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from npuq.models.kernel import Latency
from npuq.models.outcome import ErrorMap

HISTOGRAM_BINS = 60
MAX_MAP_SIDE = 128
_STAGES = ("queued", "rehearsal", "starting", "preparing", "setup", "compiling", "running", "timing", "profiling")


def is_drawable(figure: float | None) -> bool:
    """The figures come from a job, and can be anything."""
    return figure is not None and 1e-9 < figure < 1e18


def percent(part: float, whole: float) -> float:
    """Always within 0 to 100."""
    if not 0 < whole < math.inf or not part > 0:
        return 0.0
    return 100.0 if part >= whole else round(100 * (part / whole), 2)


@dataclass(frozen=True)
class Run:
    """Neighbouring cells of one row of an error map that are alike."""

    row: int
    column: int
    length: int
    kind: str


@dataclass(frozen=True)
class MapDrawing:
    rows: int
    columns: int
    runs: list[Run]


def draw_error_map(error_map: ErrorMap) -> MapDrawing:
    rows = [row[:MAX_MAP_SIDE] for row in error_map.rows[:MAX_MAP_SIDE]]
    runs = [run for index, row in enumerate(rows) for run in _runs(index, row)]
    return MapDrawing(len(rows), max(map(len, rows), default=0), runs)


def _runs(row: int, cells: str) -> Iterator[Run]:
    column = 0
    for cell, alike in itertools.groupby(cells):
        length = len(list(alike))
        if cell != ".":
            yield Run(row, column, length, "unwritten" if cell == "u" else "wrong")
        column += length


@dataclass(frozen=True)
class Distribution:
    label: str
    latency: Latency
    bars: dict[float, float]
    """The height of each bar, by its left edge."""
    minimum: float
    median: float
    p90: float


@dataclass(frozen=True)
class LatencyDrawing:
    distributions: list[Distribution]
    ticks: dict[float, float]
    """Microseconds, by position."""
    bar_width: float = 100 / HISTOGRAM_BINS


def draw_latencies(latencies: list[tuple[str, Latency | None]]) -> LatencyDrawing:
    """Histograms on one axis from zero. Stragglers go in the last bar, so that they cannot flatten the rest."""
    measured = [(label, latency) for label, latency in latencies if latency]
    ticks = axis_ticks(1.1 * max((latency.p90_us for _, latency in measured), default=0))
    end = ticks[100.0]
    distributions = []
    for label, latency in measured:
        places = (int(percent(sample, end) / 100 * HISTOGRAM_BINS) for sample in latency.samples_us)
        counts = Counter(min(place, HISTOGRAM_BINS - 1) for place in places)
        tallest = max(counts.values(), default=0)
        bars = {percent(place, HISTOGRAM_BINS): percent(count, tallest) for place, count in counts.items()}
        marks = (percent(value, end) for value in (latency.min_us, latency.median_us, latency.p90_us))
        distributions.append(Distribution(label, latency, bars, *marks))
    return LatencyDrawing(distributions, ticks)


def axis_ticks(largest: float) -> dict[float, float]:
    """Round values from zero to at least `largest`, by position."""
    if not is_drawable(largest):
        largest = 1.0
    unit = 10.0 ** math.floor(math.log10(largest / 4))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if 4 * unit * factor >= largest)
    count = math.ceil(largest / step)
    return {percent(index, count): index * step for index in range(count + 1)}


@dataclass(frozen=True)
class Span:
    stage: str
    seconds: float
    start: float
    width: float


def draw_stages(timings: Mapping[str, float]) -> list[Span]:
    """A job goes back and forth between stages, and has only a total for each. They are drawn in the usual order."""
    timings = {stage: timings[stage] for stage in _STAGES if stage in timings} | dict(timings)
    total = sum(timings.values())
    starts = itertools.accumulate(timings.values(), initial=0.0)
    return [
        Span(stage, seconds, percent(start, total), percent(seconds, total))
        for (stage, seconds), start in zip(timings.items(), starts, strict=False)
    ]
