"""The pages about many jobs: the list and the pool."""

from contextlib import suppress

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from npuq.models.outcome import Verdict
from npuq_base.chips import FAMILIES
from npuq_pool.errors import Missing
from npuq_service.api import access
from npuq_service.api.context import service

routes = Blueprint("lists", __name__)

PAGE_SIZE = 50
_FILTERS = ("path", "user", "verdict", "device", "state")
_DEVICES = ("npu", *FAMILIES, "emulator", "cpu")


@routes.get("/")
def jobs() -> ResponseReturnValue:
    """The filters, the ticks and the buttons are one form, so that no button loses a tick."""
    ticked, wanted = list(dict.fromkeys(request.args.getlist("job")))[:PAGE_SIZE], request.args.get("go")
    if wanted == "clear":
        return redirect(url_for(".jobs", job=ticked))
    if wanted == "compare" and len(ticked) == 2:
        return redirect(url_for("compare.compare", job=ticked))
    filters = {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}
    labels = [label for each in request.args.getlist("label") if (label := each.strip())]
    # The cursors of all the pages up to this one, so that there is a way back.
    trail = list(filter(None, request.args.get("here" if wanted == "compare" else "cursor", "").split(".")))
    page = access.jobs().list(
        **filters, label=labels, limit=PAGE_SIZE, cursor=trail[-1] if trail else None, loosely=True
    )
    elsewhere = []
    for id in set(ticked) - {job.id for job in page.jobs}:
        with suppress(Missing):
            elsewhere.append(access.jobs().get(id))
    return render_template(
        "jobs.html",
        page=page,
        trail=trail,
        filters=filters,
        labels=labels,
        verdicts=list(Verdict),
        devices=_DEVICES,
        ticked=ticked,
        ticked_elsewhere=sorted(elsewhere, key=lambda job: job.submitted_at),
    )


@routes.get("/pool")
def pool() -> str:
    store = service.store
    workers = store.pool.workers().workers
    started = [job for state in ("running", "compiling") for job in access.jobs().list(state=state, limit=200).jobs]
    queue, waiting = access.jobs().waiting(limit=20)
    users = sorted(store.statistics().users, key=lambda usage: -sum(usage.seconds.values()))
    return render_template(
        "pool.html",
        workers=workers,
        devices=[device for worker in workers for device in worker.devices],
        started={job.id: job for job in started},
        queue=queue,
        waiting=waiting,
        users=users,
        recent_seconds=sum(sum(usage.recent_seconds.values()) for usage in users),
    )


@routes.post("/pool/<worker>/<any(drain, resume):action>")
def administer(worker: str, action: str) -> ResponseReturnValue:
    access.require_admin()
    change = service.store.pool.drain if action == "drain" else service.store.pool.resume
    change(worker, request.form.get("device"))
    return redirect(url_for(".pool"), 303)
