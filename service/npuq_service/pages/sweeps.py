"""A sweep's jobs, seen as one experiment."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from npuq.models.job import Result
from npuq.params import format_params, format_value
from npuq.points import Point
from npuq.search import by_point, configuration_of, ties, varying, why_no_contest, why_no_winner, winner
from npuq_service.api import access
from npuq_service.api.context import service
from npuq_service.pages import plots
from npuq_service.pages.wording import status, tone

routes = Blueprint("sweeps", __name__, url_prefix="/sweeps/<id>")

_SHADES = 5
_MOST_MAPS = 12


@routes.get("")
def show(id: str) -> ResponseReturnValue:
    jobs, ticked = _jobs_of(id), request.args.getlist("job")
    if len(ticked) == 2:
        return redirect(url_for("compare.compare", job=ticked))
    may_cancel = access.may_change(access.caller(), jobs[0])
    shown = {"may_cancel": may_cancel, "ticked": ticked, "most_plots": plots.MOST_PLOTS}
    return render_template("sweep.html", sweep=Sweep(jobs), **shown)


@routes.post("/cancel")
def cancel(id: str) -> ResponseReturnValue:
    # From the last, or each would start in its turn.
    for job in reversed(_jobs_of(id)):
        access.cancel_as_caller(job.id)
    return redirect(url_for(".show", id=id), 303)


def _jobs_of(sweep: str) -> list[Result]:
    if jobs := access.jobs().list(sweep=sweep, limit=service.settings.max_sweep_points).jobs:
        return jobs[::-1]
    raise NotFound(f"There is no sweep {sweep[:40]!r}. Finished jobs expire after a while.")


@dataclass(frozen=True)
class Contest:
    point: Point
    winner: Result | None
    ties: list[Result]
    why_none: str
    tried: int


@dataclass(frozen=True)
class HeatMap:
    point: Point
    row_axis: str
    column_axis: str
    cells: dict[tuple[str, str], Result]
    shades: dict[str, int]
    """Of the jobs that did not fail, by id. 0 is the lowest figure."""
    is_best_of_several: bool


class Sweep:
    def __init__(self, jobs: list[Result]) -> None:
        """`jobs` are in the order in which they were submitted."""
        self.jobs = jobs
        self.axes = {name: _values_of(name, jobs) for name in varying(jobs)}
        self.fixed = {name: value for name, value in jobs[0].params.items() if name not in self.axes}
        self.tally = Counter(map(status, jobs))
        self.is_done = all(job.state == "done" for job in jobs)
        self.ran_on = next((job.ran_on for job in jobs if job.ran_on), None)
        self.measures = plots.known_of(jobs, plots.LATENCY, plots.ESTIMATE, plots.FULLEST, plots.TRAFFIC)
        self._points = by_point(jobs)
        self.contests = [
            Contest(point, winner(tried), ties(tried), why_no_winner(tried), len(tried))
            for point, tried in self._points
            if len(tried) > 1
        ]
        self.winners = {each.winner.id for each in self.contests if each.winner}
        self.tied = {job.id for each in self.contests for job in each.ties}
        self.remark = why_no_contest(jobs) if self.is_done else ""

    def draw_plots(self) -> list[plots.Plot]:
        """Of the first measure. A job that does not fit has no time, so then memory is drawn too."""
        if not (self.axes and self.measures):
            return []
        overflows = any((plots.FULLEST.of(job) or 0) > 100 for job in self.jobs)
        shown = dict.fromkeys([self.measures[0], *[plots.FULLEST] * overflows])
        return [plot for measure in shown for plot in self._plots_of(measure)[: plots.MOST_PLOTS]]

    def _plots_of(self, measure: plots.Measure) -> list[plots.Plot]:
        """Points differ in size, so each has a scale of its own, unless they are all that varies."""
        searched = {name for _, tried in self._points for name in varying(tried)}
        if len(self._points) == 1 or not (searched or self.jobs[0].point):
            return self._along_an_axis(measure, self.jobs, {})
        if len(searched) > 1:
            return [plot for point, tried in self._points for plot in self._along_an_axis(measure, tried, point)]
        lines: defaultdict[str, dict[int, Result]] = defaultdict(dict)
        for place, (point, tried) in enumerate(self._points):
            for job in sorted(tried, key=self._places):
                lines[format_params(configuration_of(job, point, searched))][place] = job
        names = [name for name in self.axes if name not in searched]
        labels = [",".join(format_value(point.get(name)) for name in names) for point, _ in self._points]
        drawn = self._over_the_best(measure) if searched and not measure.limit else measure
        return plots.draw_plots(drawn, lines, labels, self.winners, ",".join(names))

    def _along_an_axis(self, measure: plots.Measure, jobs: list[Result], point: Point) -> list[plots.Plot]:
        """Along the longest, with a line for each combination of the others."""
        if not (axes := varying(jobs)):
            return []
        axis = max(axes, key=lambda name: len(self.axes[name]))
        lines: defaultdict[str, dict[int, Result]] = defaultdict(dict)
        for job in sorted(jobs, key=self._places):
            others = format_params({name: job.params.get(name) for name in axes if name != axis})
            lines[others][self.axes[axis].index(_value(job, axis))] = job
        return plots.draw_plots(measure, lines, self.axes[axis], self.winners, axis, format_params(point))

    def _over_the_best(self, measure: plots.Measure) -> plots.Measure:
        ratios: dict[str, float] = {}
        for _, tried in self._points:
            figures = {job.id: figure for job in tried if (figure := measure.of(job))}
            least = figures.get(first.id) if (first := winner(tried)) else None
            ratios |= {id: figure / (least or min(figures.values())) for id, figure in figures.items()}
        title = f"{measure.title}, over each point's best"
        return plots.Measure(title, lambda job: ratios.get(job.id), lambda ratio: f"{ratio:.3g}\N{MULTIPLICATION SIGN}")

    def draw_heat_maps(self) -> list[HeatMap]:
        """One for each point that was tried along two axes or more. Else one of all, for two axes of shapes."""
        groups = [(point, tried) for point, tried in self._points if len(varying(tried)) > 1]
        groups = groups or ([({}, self.jobs)] if len(self.axes) == 2 and not self.contests else [])
        return [self._heat_map(*group) for group in groups[:_MOST_MAPS]] if self.measures else []

    def _heat_map(self, point: Point, jobs: list[Result]) -> HeatMap:
        measure, axes = self.measures[0], varying(jobs)
        across, down = sorted(axes, key=lambda name: -len(self.axes[name]))[:2]
        figures = {job.id: each for job in jobs if tone(status(job)) == "good" and (each := measure.of(job))}
        worst_first = sorted(jobs, key=lambda job: -figures.get(job.id, math.inf))
        cells = {(_value(job, down), _value(job, across)): job for job in worst_first}
        logs = {job.id: math.log(figures[job.id]) for job in cells.values() if job.id in figures}
        low, high = min(logs.values(), default=0), max(logs.values(), default=0)
        shades = {id: round((_SHADES - 1) * (each - low) / (high - low or 1)) for id, each in logs.items()}
        return HeatMap(point, down, across, cells, shades, len(axes) > 2)

    def _places(self, job: Result) -> list[int]:
        return [values.index(_value(job, name)) for name, values in self.axes.items()]


def _value(job: Result, name: str) -> str:
    return format_value(job.params.get(name))


def _values_of(name: str, jobs: list[Result]) -> list[str]:
    """Numbers by size, and anything else as it was given."""
    values = {_value(job, name): job.params.get(name) for job in jobs}
    numbers = {text: value for text, value in values.items() if isinstance(value, int | float)}
    return sorted(numbers, key=numbers.__getitem__) + [text for text in values if text not in numbers]
