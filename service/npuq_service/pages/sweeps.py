"""A sweep's jobs, seen as one experiment."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from npuq.formatting import latency_of, memory_share
from npuq.models.job import Result
from npuq.params import format_params, format_value
from npuq.search import by_point, winner
from npuq_service.pages.charts import axis_ticks, percent
from npuq_service.pages.wording import status

MAX_AXIS_LABELS = 8


class Sweep:
    def __init__(self, jobs: list[Result]) -> None:
        """`jobs` are in the order of their points."""
        self.jobs = jobs
        names = dict.fromkeys(name for job in jobs for name in job.params)
        values = {name: list(dict.fromkeys(format_value(job.params.get(name)) for job in jobs)) for name in names}
        self.axes = {name: seen for name, seen in values.items() if len(seen) > 1}
        self.fixed = {name: value for name, value in jobs[0].params.items() if name not in self.axes}
        self.tally = Counter(map(status, jobs))
        self.is_done = all(job.state == "done" for job in jobs)
        self.is_emulated = any(job.ran_on and job.ran_on.kind == "emulator" for job in jobs)
        self.has_memory = any(memory_share(job) is not None for job in jobs)
        self.winners = {job.id for _, tried in by_point(jobs) if len(tried) > 1 and (job := winner(tried))}


@dataclass(frozen=True)
class Dot:
    job: Result
    x: float
    y: float


@dataclass(frozen=True)
class Trace:
    label: str
    dots: list[Dot]


@dataclass(frozen=True)
class Plot:
    is_latency: bool
    axis: str
    x_ticks: dict[float, str]
    y_ticks: dict[float, float]
    traces: list[Trace]


def draw_plot(sweep: Sweep) -> Plot | None:
    """Latency, or on-chip memory where none was measured, along the longest axis: a line for each of the others."""
    is_latency = any(latency_of(job) is not None for job in sweep.jobs)
    measure = latency_of if is_latency else memory_share
    figures = [(job, figure) for job in sweep.jobs if (figure := measure(job)) is not None]
    if not figures or not sweep.axes:
        return None
    axis, labels = max(sweep.axes.items(), key=lambda item: len(item[1]))
    positions = {label: percent(index + 0.5, len(labels)) for index, label in enumerate(labels)}
    y_ticks = axis_ticks(max(0 if is_latency else 100, *(figure for _, figure in figures)))
    traces = defaultdict(list)
    for job, figure in figures:
        others = format_params({name: job.params.get(name) for name in sweep.axes if name != axis})
        traces[others].append(Dot(job, positions[format_value(job.params.get(axis))], percent(figure, y_ticks[100.0])))
    x_ticks = {positions[label]: label for label in labels[:: math.ceil(len(labels) / MAX_AXIS_LABELS)]}
    return Plot(is_latency, axis, x_ticks, y_ticks, [Trace(label, dots) for label, dots in traces.items()])
