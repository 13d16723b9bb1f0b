"""The workers that the pool knows."""

import json
import time
from collections import Counter
from typing import Any

from npuq.models.pool import Device, Worker, WorkerList
from npuq_pool.errors import Conflict, Missing
from npuq_pool.routing import EMULATOR, describe_route, routes_of
from npuq_pool.settings import Settings
from npuq_pool.store.connection import Connection
from npuq_pool.store.records import Record, moment

_REASON_SECONDS = 1.0
"""How long the reason for a wait is reused, so that reading a job does not mean reading the whole pool."""


class Pool:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._obstacles: dict[str, tuple[float, str | None]] = {}

    def workers(self) -> WorkerList:
        known = json.loads(self._connection.run("workers"))
        return WorkerList(workers=[_worker(known[name]) for name in sorted(known)])

    def drain(self, worker: str, device: str | None = None) -> None:
        """Let running jobs finish, and start no more. It outlasts a restart of the worker."""
        self._administer("drain", worker, device)

    def resume(self, worker: str, device: str | None = None) -> None:
        self._administer("resume", worker, device)

    def forget(self, worker: str, device: str | None = None) -> None:
        """A worker that still runs joins again. A device returns on `resume`, or when its worker restarts."""
        self._administer("forget", worker, device)

    def advertise(
        self,
        worker: Worker,
        instance: str,
        online_for: float,
        *,
        is_joining: bool = False,
        forget_after: float | None = None,
    ) -> set[str]:
        """Say what a worker has. Returns the names of its devices that are drained.

        `instance` tells apart workers of one name: the last to join has it, and the other gets `Conflict`.
        """
        routes = {
            # `npu` is no job's route: it records that the pool knows an NPU, even one that it cannot use.
            device.name: routes_of(device, worker.toolchains) + (["npu"] if device.kind == "npu" else [])
            for device in worker.devices
        }
        drained = self._connection.run(
            "advertise",
            worker.model_dump_json(exclude_defaults=True),
            name=worker.name,
            instance=instance,
            routes=json.dumps(routes),
            online_for=round(online_for * 1000),
            is_joining=is_joining,
            forget_after=forget_after and round(forget_after * 1000),
            max_attempts=self._settings.max_attempts,
        )
        self._obstacles.clear()
        if drained is None:
            raise Conflict(f"Another worker has joined as {worker.name!r}. Give each its own NPUQ_WORKER_NAME.")
        return {slot.decode() for slot in drained}

    def why_waiting(self, record: Record) -> str:
        route = next((lane for lane in record.lanes if lane.startswith(EMULATOR)), record.route)
        route = route.partition("@")[0]  # housekeeping.lua may have yet to migrate it.
        found_at, obstacle = self._obstacles.get(route, (float("-inf"), None))
        if time.monotonic() - found_at > _REASON_SECONDS:
            obstacle = self._obstacle(route)
            self._obstacles[route] = (time.monotonic(), obstacle)
        reason = f"waiting for {describe_route(route)}" + (f": {obstacle}" if obstacle else " to come free")
        return f"rehearsed; {reason}" if record.rehearsed is not None else reason

    def _obstacle(self, route: str) -> str | None:
        """Why no device that serves a route takes jobs, if that is so."""
        states = Counter(
            f"{device.state} ({device.reason})" if device.reason else device.state
            for worker in self.workers().workers
            for device in worker.devices
            if route in routes_of(device, worker.toolchains)
        )
        if "idle" in states or "busy" in states:
            return None
        return ", ".join(f"{count} {state}" for state, count in states.items()) or "the pool has none any more"

    def _administer(self, action: str, worker: str, device: str | None) -> None:
        if not self._connection.run("administer", action=action, worker=worker, device=device):
            what = f"device {device[:64]!r} on a worker" if device else "worker"
            raise Missing(f"The pool knows no {what} named {worker[:64]!r}.")
        self._obstacles.clear()


def _worker(stored: dict[str, Any]) -> Worker:
    worker = Worker.model_validate_json(stored["document"])
    worker.online, worker.last_seen = stored["online"], moment(stored["seen"])
    worker.devices = [device for device in worker.devices if device.name in stored["devices"]]
    for device in worker.devices:
        _set_state(device, worker.online, **stored["devices"][device.name])
    return worker


def _set_state(device: Device, is_online: bool, is_drained: bool, job: str | None = None) -> None:
    device.job = job
    if not is_online:
        device.state, device.reason = "offline", None
    elif is_drained:
        device.state, device.reason = "drained", None
    elif job and device.state == "idle":
        device.state = "busy"
