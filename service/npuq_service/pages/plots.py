"""One figure of many jobs, drawn as lines."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from npuq import formatting
from npuq.formatting import estimate_of, latency_of, memory_share, traffic_of, used_kernels
from npuq.models.job import Result
from npuq_service.pages.charts import axis_ticks, is_drawable, percent

LINES_IN_A_PLOT = 6
"""As many as there are colours."""
MOST_PLOTS = 8
_CHARACTER_WIDTH, _DOT_WIDTH = 2.6, 4.0
"""As percentages of the narrowest plot."""
_LONGEST_LABEL = 12


@dataclass(frozen=True)
class Measure:
    title: str
    read: Callable[[Result], float | None]
    show: Callable[[float], str]
    limit: float = 0
    """Is drawn as a line."""
    is_in_bytes: bool = False

    def of(self, job: Result) -> float | None:
        figure = self.read(job)
        return figure if figure is not None and (figure == 0 or is_drawable(figure)) else None

    def text(self, job: Result) -> str:
        return "" if (figure := self.of(job)) is None else self.show(figure)

    def ticks(self, largest: float) -> dict[float, float]:
        unit = 1024 ** int(math.log(largest, 1024)) if self.is_in_bytes and largest >= 1 else 1
        return {place: value * unit for place, value in axis_ticks(max(largest, self.limit) / unit).items()}


def _total(figures: Iterable[int | None]) -> int | None:
    known = [each for each in figures if each is not None]
    return sum(known) if known else None


def _size(count: float) -> str:
    return formatting.size(round(count))


LATENCY = Measure("Median latency", latency_of, formatting.latency)
ESTIMATE = Measure("Estimate, high end", lambda job: (estimate_of(job) or (None,))[-1], formatting.latency)
FULLEST = Measure("Fullest on-chip memory", memory_share, lambda share: f"{share:.0f}%", limit=100)
MEMORY = Measure(
    "On-chip memory",
    lambda job: _total(use.used for kernel in used_kernels(job) for use in kernel.memory.values()),
    _size,
    is_in_bytes=True,
)
TRAFFIC = Measure(
    "Global memory traffic",
    lambda job: _total(traffic_of(kernel.work) for kernel in used_kernels(job)),
    _size,
    is_in_bytes=True,
)


def known_of(jobs: list[Result], *measures: Measure) -> list[Measure]:
    return [measure for measure in measures if any(measure.of(job) is not None for job in jobs)]


@dataclass(frozen=True)
class Dot:
    job: Result
    x: float
    y: float
    is_marked: bool


@dataclass(frozen=True)
class Plot:
    measure: Measure
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    lines: dict[str, list[Dot]]
    limit: float
    axis: str
    caption: str


def draw_plots(
    measure: Measure,
    lines: Mapping[str, Mapping[int, Result]],
    labels: list[str],
    marked: Collection[str],
    axis: str,
    caption: str = "",
) -> list[Plot]:
    """Each line has its jobs by their place among the `labels`. Many lines take several plots, on one scale."""
    figures = {
        job.id: figure for line in lines.values() for job in line.values() if (figure := measure.of(job)) is not None
    }
    ticks = measure.ticks(max(figures.values(), default=0))
    places = [percent(index + 0.5, len(labels)) for index in range(len(labels))]
    y_ticks = {place: measure.show(value) for place, value in ticks.items()}

    def dots_of(name: str, names: list[str]) -> Iterator[Dot]:
        """Those that share a place stand side by side, so that none covers another."""
        for index, job in sorted(lines[name].items()):
            sharing = [each for each in names if index in lines[each]]
            step = min(_DOT_WIDTH, 100 / len(labels) / len(sharing))
            x = round(places[index] + step * (sharing.index(name) - (len(sharing) - 1) / 2), 2)
            if job.id in figures:
                yield Dot(job, x, percent(figures[job.id], ticks[100.0]), job.id in marked)

    shared = _spaced(places, labels), y_ticks
    limit, names = percent(measure.limit, ticks[100.0]), list(lines)
    groups = [names[start : start + LINES_IN_A_PLOT] for start in range(0, len(names), LINES_IN_A_PLOT)[:MOST_PLOTS]]
    return [
        Plot(measure, *shared, {name: list(dots_of(name, group)) for name in group}, limit, axis, caption)
        for group in groups
    ]


def _spaced(places: list[float], labels: list[str]) -> dict[float, str]:
    """Those of the labels that have room."""
    kept, free_from = {}, -math.inf
    for place, label in zip(places, labels, strict=True):
        text = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
        reach = (len(text) + 0.5) * _CHARACTER_WIDTH / 2
        if text and place - reach >= free_from:
            kept[place], free_from = text, place + reach
    return kept
