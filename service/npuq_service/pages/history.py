"""One kernel across the labelled jobs that ran it."""

from dataclasses import dataclass

from flask import Blueprint, render_template, request
from werkzeug.exceptions import NotFound

from npuq.formatting import used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel
from npuq_service.api import access
from npuq_service.pages import plots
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
    jobs = [_only(kernels[chosen], each) for each in access.jobs().history(job, labels, MOST_JOBS)]
    measures = plots.known_of(jobs, plots.LATENCY, plots.ESTIMATE, plots.MEMORY, plots.TRAFFIC)
    moves = {measure: _moves(measure, jobs) for measure in measures}
    drawn = [
        plot
        for measure, moved in moves.items()
        for plot in plots.draw_plots(
            measure, {"": dict(enumerate(jobs))}, [revision(each) if each.id in moved else "" for each in jobs], moved
        )
    ]
    shown = {"kernels": kernels, "chosen": chosen, "labels": labels, "moves": moves, "plots": drawn}
    return render_template("history.html", job=job, jobs=jobs, **shown)


def _only(kernel: Kernel, job: Result) -> Result:
    """The job, with none but that kernel. One that failed to build may not know its shapes."""
    alike = [each for each in used_kernels(job) if each.is_namesake_of(kernel)]
    alike = [each for each in alike if each.shapes == kernel.shapes or not each.launches]
    alike.sort(key=lambda each: (each.shapes != kernel.shapes, each.arguments != kernel.arguments))
    return job.model_copy(update={"kernels": alike[:1], "comparisons": []})


def _moves(measure: plots.Measure, jobs: list[Result]) -> dict[str, Move]:
    """By job: against the last committed one that did not fail, and beyond the noise of a latency."""
    moves, last, before = {}, None, 0.0
    for job in jobs:
        if job.verdict not in ("passed", "compiled") or not (figure := measure.of(job)):
            continue
        if last:
            noise = max(map(_spread, (last, job))) if measure is plots.LATENCY else 0
            if abs(figure / before - 1) > max(noise, _LEAST_MOVE):
                moves[job.id] = Move(last, 100 * (figure / before - 1))
        if "dirty" not in job.labels:
            last, before = job, figure
    return moves


def _spread(job: Result) -> float:
    return max((kernel.latency.spread or 0 for kernel in job.kernels if kernel.latency), default=0)
