"""One kernel across the labelled jobs that ran it."""

from collections import defaultdict
from dataclasses import dataclass

from flask import Blueprint, render_template, request
from werkzeug.exceptions import NotFound

from npuq.formatting import estimate_of, latency_of, used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel
from npuq.pairing import Pairing
from npuq.search import problem_of
from npuq_service.api import access
from npuq_service.pages import plots
from npuq_service.pages.lineage import Lineage
from npuq_service.pages.wording import revision

routes = Blueprint("history", __name__)

MOST_JOBS = 100
_LEAST_MOVE = 0.005


@dataclass(frozen=True)
class Move:
    since: Result
    percent: float


@routes.get("/jobs/<id>/history")
def show(id: str) -> str:
    job = access.jobs().get(id)
    kernels = used_kernels(job)
    chosen = request.args.get("kernel", 0, type=int)
    if not 0 <= chosen < len(kernels):
        raise NotFound(f"Job {job.id} has no such kernel, so it has no history.")
    labels = list(filter(None, request.args.getlist("label")))
    chosen_ones = {each.id: each for each in access.jobs().history(job, labels, MOST_JOBS)}
    # A filter hides jobs, and does not change what the others are compared with.
    everything = chosen_ones | {each.id: each for each in (access.jobs().history(job, [], MOST_JOBS) if labels else ())}
    related = [_only(kernels[chosen], job, e) for e in sorted(everything.values(), key=lambda each: each.submitted_at)]
    jobs, lineage = [each for each in related if each.id in chosen_ones], Lineage(related)
    measures = plots.known_of(jobs, plots.LATENCY, plots.ESTIMATE, plots.MEMORY, plots.TRAFFIC)
    moves = {measure: _moves(measure, related, lineage) for measure in measures}
    drawn = [plot for measure, moved in moves.items() for plot in _draw(measure, jobs, lineage, moved)]
    untimed = [e for e in jobs if e.verdict == "passed" and e.kernels and not (latency_of(e) or estimate_of(e))]
    shown = {"kernels": kernels, "chosen": chosen, "labels": labels, "moves": moves, "plots": drawn}
    return render_template("history.html", job=job, jobs=jobs, untimed=untimed, **shown)


def _only(kernel: Kernel, origin: Result, job: Result) -> Result:
    """The job, with none but that kernel. One that failed to build may not know its shapes."""
    alike = [each for each in used_kernels(job) if each.is_namesake_of(kernel)]
    alike = [each for each in alike if problem_of(each) == problem_of(kernel) or not each.launches]
    alike.sort(key=lambda each: (each.shapes != kernel.shapes, each.arguments != kernel.arguments))
    # It may have had another name.
    alike = alike or [old.kernel for new, old in Pairing([origin], [[job]]).earlier.items() if new.figures is kernel]
    return job.model_copy(update={"kernels": alike[:1], "comparisons": []})


def _moves(measure: plots.Measure, jobs: list[Result], lineage: Lineage) -> dict[str, Move]:
    """By job: against the one that it follows, among those that did not fail, and beyond the noise of a latency."""
    figures = {job.id: each for job in jobs if job.verdict in ("passed", "compiled") and (each := measure.of(job))}
    usable, moves = [job for job in jobs if job.id in figures], {}
    for job in usable:
        if last := lineage.before(job, usable):
            noise = max(map(_spread, (last, job))) if measure is plots.LATENCY else 0
            if abs(change := figures[job.id] / figures[last.id] - 1) > max(noise, _LEAST_MOVE):
                moves[job.id] = Move(last, 100 * change)
    return moves


def _draw(measure: plots.Measure, jobs: list[Result], lineage: Lineage, moved: dict[str, Move]) -> list[plots.Plot]:
    """A line for each branch. A commit that is run again keeps its place, and its branch if it was detached."""
    places = sorted({lineage.place_of(job) for job in jobs})
    lines: defaultdict[str, dict[int, Result]] = defaultdict(dict)
    labels = [""] * len(places)
    for job in jobs:
        place = places.index(lineage.place_of(job))
        earlier = next((name for name, line in lines.items() if place in line), "no branch" * ("commit" in job.labels))
        line = lines[job.labels.get("branch", earlier)]
        if place not in line or measure.of(job) is not None:
            line[place] = job
        labels[place] = revision(job) if job.id in moved else labels[place]
    return plots.draw_plots(measure, lines, labels, moved, "commits, oldest first")


def _spread(job: Result) -> float:
    return max((kernel.latency.spread or 0 for kernel in job.kernels if kernel.latency), default=0)
