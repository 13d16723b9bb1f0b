"""The routes that submit, read and cancel jobs."""

import io
import time
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated

from flask import Blueprint, Response, request, send_file
from pydantic import Field
from werkzeug.exceptions import NotFound

from npuq.models.gate import Gate, GateRequest
from npuq.models.job import MAX_IDS, JobPage, Result
from npuq.models.request import MAX_LABELS, Submission, SweepSubmission
from npuq_service.api import access, bodies
from npuq_service.api.context import public_url, service
from npuq_service.api.operations import Operation, Query

routes = Blueprint("jobs", __name__, url_prefix="/api/v1")

MAX_WAIT_SECONDS = 60
_AUTHENTICATE_SECONDS = 10
"""A long poll outlasts its token by at most this."""
_IDEMPOTENCY = {"Idempotency-Key": "Any text. For a day, a repeat with the same key returns what the first made."}


Label = Annotated[str, Field(pattern="^[^=]+=.")]


class Filters(Query):
    user: str | None = None
    verdict: str | None = None
    state: str | None = None
    device: str | None = Field(None, description="`npu`, `a2`, `a3`, `950`, `emulator` or `cpu`.")
    path: str | None = Field(None, description="A job's whole path, or its file's name.")
    sweep: str | None = None
    label: list[Label] = Field([], max_length=MAX_LABELS, description="KEY=VALUE. It may be given several times.")
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, description="The `next` of the page before.")


class Baseline(Query):
    label: Label = Field(description="KEY=VALUE.")


class Wait(Query):
    wait: float = Field(0, ge=0, description=f"Seconds to wait for the verdict; at most {MAX_WAIT_SECONDS} are used.")


class Several(Wait):
    id: list[str] = Field([], max_length=MAX_IDS, description="A job's id. It may be given several times.")


def with_url(job: Result) -> Result:
    job.url = f"{public_url()}/jobs/{job.id}"
    return job


@routes.post("/jobs")
@Operation(Result, 201, problems=[409, 429], body=Submission, takes_form=True, headers=_IDEMPOTENCY)
def submit_job() -> Result:
    """Queue a job."""
    submission = bodies.read_form() if request.mimetype == "multipart/form-data" else bodies.read_json(Submission)
    return with_url(access.jobs().submit(access.caller().user, submission, request.headers.get("Idempotency-Key")))


@routes.post("/sweeps")
@Operation(JobPage, 201, problems=[409, 429], body=SweepSubmission, headers=_IDEMPOTENCY)
def submit_sweep() -> JobPage:
    """Queue a job for each combination of the axes' values, at each point, all or none."""
    sweep = bodies.read_json(SweepSubmission)
    jobs = access.jobs().sweep(access.caller().user, sweep, request.headers.get("Idempotency-Key"))
    return JobPage(jobs=[with_url(job) for job in jobs])


@routes.get("/jobs")
@Operation(JobPage)
def list_jobs(query: Filters) -> JobPage:
    """List the jobs that pass every filter, newest first.

    Except in a sweep's own list, a job with over 4 KiB of parameters and options has them cut, and says `abridged`.
    """
    page = access.jobs().list(**dict(query))
    return JobPage(jobs=[with_url(job) for job in page.jobs], next=page.next)


@routes.get("/jobs/<id>")
@Operation(Result, problems=[429])
def get_job(id: str, query: Wait) -> Result:
    """Read a job.

    With `wait`, the reply comes as soon as the job is done, and else with the job as it then stands.
    """
    for _ in _changes([id], query.wait):
        if (job := access.jobs().get(id)).state == "done":
            break
    return with_url(job)


@routes.get("/results")
@Operation(JobPage, problems=[404, 429])
def get_results(query: Several) -> JobPage:
    """Read those of several jobs that are done.

    With `wait`, the reply comes as soon as there is one.
    """
    for _ in _changes(query.id, query.wait):
        if (jobs := access.jobs().results(query.id)) or not query.id:
            break
    return JobPage(jobs=[with_url(job) for job in jobs])


def _changes(ids: list[str], seconds: float) -> Iterator[None]:
    """Yields at once, and again whenever one of the jobs may have ended, until the time is up."""
    waiters, deadline = service.waiters, time.monotonic() + min(seconds, MAX_WAIT_SECONDS)
    waiter = waiters.join(*ids, wants_output=False)
    try:
        yield
        while (left := deadline - time.monotonic()) > 0 and not waiters.is_stopping:
            waiters.require_place(waiter)
            if not waiter.sleep(min(left, _AUTHENTICATE_SECONDS)):
                return
            access.authenticate()
            yield
    finally:
        waiters.leave(waiter)


@routes.post("/jobs/<id>/cancel")
@Operation(Result)
def cancel_job(id: str) -> Result:
    """Cancel a job of your own, or as an admin anyone's.

    A job that has started is done once its processes are dead. One that has ended keeps its verdict.
    """
    return with_url(access.cancel_as_caller(id))


@routes.delete("/jobs/<id>")
@Operation(Result, problems=[409])
def delete_job(id: str) -> Result:
    """Remove a finished job of your own, or as an admin anyone's, with its files, log and artifacts.

    The reply is the job as it was. Another job that was submitted with the very same files keeps them.
    """
    job = access.require_own(id, "delete")
    access.jobs().delete(id)
    return job


@routes.post("/jobs/<id>/baseline")
@Operation(Result)
def find_baseline(id: str, query: Baseline) -> Result:
    """Find the job with a label that a gate would first compare this one with.

    For a year from this call, the newest such jobs of that label do not expire.
    """
    return with_url(access.jobs().get(service.store.gates.baseline(id, query.label).id))


@routes.post("/gates")
@Operation(Gate, problems=[404, 409], body=GateRequest)
def decide_gate() -> Gate:
    """Compare a job of your own that passed with its `baseline`, and store whether it kept within `fail_over`."""
    ids = bodies.read_json(GateRequest).jobs
    return service.store.gates.decide([access.require_own(id, "gate").id for id in ids])


@routes.post("/jobs/<id>/accept")
@Operation(Result, problems=[409])
def accept_job(id: str) -> Result:
    """Let a job of your own, or as an admin anyone's, be a baseline although its gate did not open."""
    return with_url(access.jobs().get(service.store.gates.accept(access.require_own(id, "accept").id).id))


@routes.get("/jobs/<id>/log")
@Operation("text/plain")
def get_log(id: str) -> Response:
    """Read a job's output so far."""
    return Response(access.jobs().log_pieces(id), mimetype="text/plain")


@routes.get("/jobs/<id>/artifacts/<anything:name>")
@Operation("application/octet-stream")
def get_artifact(id: str, name: str) -> Response:
    """Download a file that a job made."""
    return _download(name, access.jobs().artifact(id, name))


@routes.get("/jobs/<id>/files/<anything:name>")
@Operation("application/octet-stream")
def get_file(id: str, name: str) -> Response:
    """Download a file that was submitted with a job."""
    for file in access.jobs().files(id):
        if file.path == name:
            return _download(name, file.content)
    raise NotFound(f"Job {id} has no file {name[:200]!r}.")


def _download(name: str, content: bytes) -> Response:
    """Never as a type that a browser would run."""
    printable = "".join(character if character.isprintable() else "_" for character in PurePosixPath(name).name)
    return send_file(
        io.BytesIO(content), "application/octet-stream", as_attachment=True, download_name=printable, conditional=False
    )
