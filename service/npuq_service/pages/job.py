"""A job's page."""

from dataclasses import dataclass

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from npuq.formatting import used_kernels
from npuq.models.job import Result
from npuq.models.outcome import Finding
from npuq_service.api import access
from npuq_service.pages.code import Listing, listing
from npuq_service.pages.marks import cause_of, marks_of, worst_first
from npuq_service.pages.once import submit_once
from npuq_service.pages.reruns import request_of
from npuq_service.pages.timeline import Timeline, draw_timeline
from npuq_service.pages.trust import grounds_of

routes = Blueprint("job", __name__, url_prefix="/jobs/<id>")

LOG_CHARACTERS = 100_000
MOST_TIMELINES = 4


@dataclass(frozen=True)
class LogTail:
    text: str = ""
    is_cut: bool = False
    after: int = 0
    """The id of the last event that the text covers."""


@routes.get("")
def show(id: str) -> str:
    job = access.jobs().get(id)
    files = {file.path: file.content for file in access.jobs().files(id)}
    findings = worst_first(job)
    source = _source(job, files, findings)
    generated_names = generated_code_of(job)
    wanted = request.args.get("code")
    code = wanted if wanted in generated_names else next(iter(generated_names), None)
    return render_template(
        "job/page.html",
        job=job,
        findings=findings,
        cause=cause_of(job),
        marks=marks_of(job),
        grounds=grounds_of(job),
        timelines=_timelines(job),
        may_cancel=access.may_change(access.caller(), job),
        file_names=list(files),
        source=source,
        generated_names=generated_names,
        generated=listing(code, access.jobs().artifact(id, code)) if code else None,
        shown={"file": source and source.name, "code": code},
        log=_log_tail(job),
    )


@routes.get("/artifacts/<anything:name>")
def artifact(id: str, name: str) -> str:
    content = access.jobs().artifact(id, name)
    is_text = b"\0" not in content[:8192]
    return render_template("file.html", id=id, name=name, listing=listing(name, content) if is_text else None)


@routes.post("/cancel")
def cancel(id: str) -> ResponseReturnValue:
    access.cancel_as_caller(id)
    return redirect(url_for(".show", id=id), 303)


@routes.post("/again")
def run_again(id: str) -> ResponseReturnValue:
    return submit_once(request_of(id))


def _timelines(job: Result) -> dict[str, Timeline | None]:
    """By the artifact's name."""
    kept = {artifact.name for artifact in job.artifacts}
    names = [each.estimate.timeline for each in used_kernels(job) if each.estimate and each.estimate.timeline in kept]
    return {name: draw_timeline(access.jobs().artifact(job.id, name)) for name in names[:MOST_TIMELINES]}


def generated_code_of(job: Result) -> list[str]:
    """The artifacts that hold its kernels' code. A job has none before it ends."""
    kept = {artifact.name for artifact in job.artifacts}
    return list(dict.fromkeys(kernel.source for kernel in job.kernels if kernel.source in kept))


def _source(job: Result, files: dict[str, bytes], findings: list[Finding]) -> Listing | None:
    """The file asked for, else the one with the worst finding, else the one that was run."""
    blamed = (each.file for each in (cause_of(job), *(each for each in findings if each.severity == "error")) if each)
    scripts = (name for name in files if name.endswith(".py"))
    name = next((name for name in (request.args.get("file"), *blamed, job.path, *scripts) if name in files), None)
    return listing(name, files[name]) if name else None


def _log_tail(job: Result) -> LogTail:
    if job.state != "done" and "Npuq-Refresh" in request.headers:
        return LogTail()  # a page that is open already has its log from the job's events
    text, after = access.jobs().log(job.id, last=LOG_CHARACTERS)
    if len(text) <= LOG_CHARACTERS:
        return LogTail(text, False, after)
    tail = text[-LOG_CHARACTERS:]
    return LogTail(tail.partition("\n")[2] or tail, True, after)
