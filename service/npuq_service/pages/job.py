"""A job's page."""

from dataclasses import dataclass

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from npuq.models.job import Result
from npuq.models.outcome import Finding
from npuq_service.api import access
from npuq_service.api.context import service
from npuq_service.pages.code import Listing, listing

routes = Blueprint("job", __name__, url_prefix="/jobs/<id>")

LOG_CHARACTERS = 100_000
_SEVERITIES = {"error": 0, "warning": 1}


@dataclass(frozen=True)
class LogTail:
    text: str = ""
    is_cut: bool = False
    after: int = 0
    """The id of the last event that the text covers."""


@routes.get("")
def show(id: str) -> str:
    job = service.store.jobs.get(id)
    files = {file.path: file.content for file in service.store.jobs.files(id)}
    findings = sorted(job.findings, key=lambda finding: _SEVERITIES.get(finding.severity, len(_SEVERITIES)))
    source = _source(job, files, findings)
    generated_names = generated_code_of(job)
    wanted = request.args.get("code")
    code = wanted if wanted in generated_names else next(iter(generated_names), None)
    return render_template(
        "job/page.html",
        job=job,
        findings=findings,
        may_cancel=access.may_change(access.caller(), job),
        file_names=list(files),
        source=source,
        generated_names=generated_names,
        generated=listing(code, service.store.jobs.artifact(id, code)) if code else None,
        shown={"file": source and source.name, "code": code},
        log=_log_tail(job),
    )


@routes.get("/artifacts/<anything:name>")
def artifact(id: str, name: str) -> str:
    content = service.store.jobs.artifact(id, name)
    is_text = b"\0" not in content[:8192]
    return render_template("file.html", id=id, name=name, listing=listing(name, content) if is_text else None)


@routes.post("/cancel")
def cancel(id: str) -> ResponseReturnValue:
    access.cancel_as_caller(id)
    return redirect(url_for(".show", id=id), 303)


@routes.post("/again")
def run_again(id: str) -> ResponseReturnValue:
    job = service.store.jobs.submit(access.caller().user, service.store.jobs.submission(id))
    return redirect(url_for(".show", id=job.id), 303)


def generated_code_of(job: Result) -> list[str]:
    """The artifacts that hold its kernels' code. A job has none before it ends."""
    kept = {artifact.name for artifact in job.artifacts}
    return list(dict.fromkeys(kernel.source for kernel in job.kernels if kernel.source in kept))


def _source(job: Result, files: dict[str, bytes], findings: list[Finding]) -> Listing | None:
    """The file asked for, else the one with the worst finding, else the one that was run."""
    blamed = (finding.file for finding in findings if finding.severity == "error")
    scripts = (name for name in files if name.endswith(".py"))
    name = next((name for name in (request.args.get("file"), *blamed, job.path, *scripts) if name in files), None)
    return listing(name, files[name]) if name else None


def _log_tail(job: Result) -> LogTail:
    if job.state != "done" and "Npuq-Refresh" in request.headers:
        return LogTail()  # a page that is open already has its log from the job's events
    text, after = service.store.jobs.log(job.id)
    if len(text) <= LOG_CHARACTERS:
        return LogTail(text, False, after)
    tail = text[-LOG_CHARACTERS:]
    return LogTail(tail.partition("\n")[2] or tail, True, after)
