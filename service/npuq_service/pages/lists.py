"""The pages about many jobs: the list, a sweep, and the pool."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from npuq.models.outcome import Verdict
from npuq_base.chips import FAMILIES
from npuq_service.api import access
from npuq_service.api.context import service
from npuq_service.pages.sweeps import Sweep, draw_plot

routes = Blueprint("lists", __name__)

PAGE_SIZE = 50
_FILTERS = ("path", "user", "verdict", "device", "state")
_DEVICES = ("npu", *FAMILIES, "emulator", "cpu")


@routes.get("/")
def jobs() -> str:
    filters = {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}
    page = service.store.jobs.list(**filters, limit=PAGE_SIZE, cursor=request.args.get("cursor"))
    return render_template(
        "jobs.html",
        page=page,
        filters=filters,
        verdicts=list(Verdict),
        devices=_DEVICES,
        ticked=request.args.get("job"),
    )


@routes.get("/sweeps/<id>")
def sweep(id: str) -> str:
    points = service.store.jobs.list(sweep=id, limit=service.settings.max_sweep_points).jobs
    if not points:
        raise NotFound(f"There is no sweep {id[:40]!r}. Finished jobs expire after a while.")
    found = Sweep(points[::-1])
    return render_template("sweep.html", sweep=found, plot=draw_plot(found))


@routes.get("/pool")
def pool() -> str:
    store = service.store
    workers = store.pool.workers().workers
    started = [job for state in ("running", "compiling") for job in store.jobs.list(state=state, limit=200).jobs]
    queue, waiting = store.jobs.waiting(limit=20)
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
