"""The routes about the pool itself: its health, its limits and its workers."""

from collections.abc import Callable
from typing import Literal

from flask import Blueprint
from pydantic import BaseModel, Field

from npuq.models.pool import WorkerList
from npuq_pool.plan import limits_of
from npuq_service.api import access
from npuq_service.api.context import service
from npuq_service.api.operations import Operation, Query

routes = Blueprint("pool", __name__)


class Health(BaseModel):
    status: Literal["ok"]


class Limits(BaseModel):
    """The most that one job's files may come to, unpacked, and the most jobs in a sweep."""

    bundle_bytes: int
    bundle_files: int
    sweep_points: int


class OneDevice(Query):
    device: str | None = Field(None, min_length=1, description="One of the worker's devices; else all of them.")


@routes.get("/healthz")
@access.public
@Operation(Health)
def get_health() -> Health:
    """Check that the service and its Redis answer."""
    service.store.check()
    return Health(status="ok")


@routes.get("/api/v1/limits")
@Operation(Limits)
def get_limits() -> Limits:
    """Read the limits on a job's files, and on a sweep."""
    return Limits(**dict(limits_of(service.settings)))


@routes.get("/api/v1/workers")
@Operation(WorkerList)
def list_workers() -> WorkerList:
    """List the workers that the pool knows, with their devices."""
    return service.store.pool.workers()


@routes.post("/api/v1/workers/<name>/drain")
@Operation(WorkerList)
def drain_worker(name: str, query: OneDevice) -> WorkerList:
    """Let a worker or device finish its job, and give it no more. For admins."""
    return _administer(service.store.pool.drain, name, query.device)


@routes.post("/api/v1/workers/<name>/resume")
@Operation(WorkerList)
def resume_worker(name: str, query: OneDevice) -> WorkerList:
    """Give a drained worker or device jobs again. For admins."""
    return _administer(service.store.pool.resume, name, query.device)


@routes.post("/api/v1/workers/<name>/forget")
@Operation(WorkerList)
def forget_worker(name: str, query: OneDevice) -> WorkerList:
    """Remove a worker or device from the pool. For admins."""
    return _administer(service.store.pool.forget, name, query.device)


def _administer(action: Callable[[str, str | None], None], worker: str, device: str | None) -> WorkerList:
    access.require_admin()
    action(worker, device)
    return service.store.pool.workers()
