"""Compile slots: they rehearse NPU jobs on the host's CPUs, so that no device is held while a kernel compiles."""

import logging
import time
from collections.abc import Sequence

from npuq_pool.store.leases import Claimant, Lease
from npuq_worker.slots.base import Slot
from npuq_worker.slots.context import Context
from npuq_worker.slots.device import DeviceSlot
from npuq_worker.slots.reporter import LeaseReporter
from npuq_worker.stages import Recorder, Task, rehearse

logger = logging.getLogger(__name__)

_STALL_SECONDS = 30.0
"""When all compile slots have been on one job each for this long, idle devices stop waiting for them."""
_RETRY_SECONDS = 600.0
"""How long a host does not rehearse, after the sandbox for it has failed."""


class Rehearsals:
    """One host's compile slots, and whether its devices should wait for them."""

    def __init__(self, context: Context, devices: Sequence[DeviceSlot]) -> None:
        self.devices = devices
        self.slots = [CompileSlot(context, f"compiler{index}", self) for index in range(context.host.compile_slots)]
        self._paused_until = float("-inf")

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def pause(self) -> None:
        self._paused_until = time.monotonic() + _RETRY_SECONDS

    def can_keep_up(self) -> bool:
        return not self.is_paused and any(slot.busy_seconds < _STALL_SECONDS for slot in self.slots)


class CompileSlot(Slot):
    def __init__(self, context: Context, name: str, rehearsals: Rehearsals) -> None:
        super().__init__(context, name)
        self._rehearsals = rehearsals
        self._busy_since: float | None = None

    @property
    def busy_seconds(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    @property
    def _served(self) -> list[DeviceSlot]:
        return [slot for slot in self._rehearsals.devices if slot.routes and not slot.is_drained]

    def _get_ready(self) -> bool:
        served = self._served
        if self._rehearsals.is_paused or not served:
            self._stop_sandboxes()
            return False
        if not self._sandboxes:
            self._sandbox(self._host.placement(served[0].device).toolchain).start()
        # Builds are cached under the SoC's full name, which a device's first probe gives.
        return not any(slot.is_starting for slot in served)

    def _claimant(self) -> Claimant:
        routes = sorted({route for slot in self._served for route in slot.routes})
        return Claimant(self._host.name, self.name, "compiler", routes, self._wakeup)

    def _work(self, lease: Lease, reporter: LeaseReporter) -> None:
        fitting = [slot for slot in self._rehearsals.devices if lease.route in slot.routes]
        device = max(fitting, key=lambda slot: slot.is_admitted).device
        placement = self._host.placement(device, dialect=lease.spec.dialect)
        task = Task.from_spec(lease.spec, lease.files(), lease.user, placement, "rehearse")
        # Held back: unless the job ends here, the run on the device prints it again.
        transcript = Recorder(reporter.should_stop)
        self._busy_since = time.monotonic()
        try:
            execution = rehearse(self._sandbox(placement.toolchain), task, transcript)
        finally:
            self._busy_since = None

        if execution.ends_the_job:
            if transcript.pieces and not self._context.quitting.is_set():
                reporter.output("".join(transcript.pieces))
            self._finish(lease, reporter, execution, placement)
        elif execution.sandbox_failed:
            self._rehearsals.pause()
            logger.warning(
                "cannot rehearse: %s", execution.outcome.summary, extra={"job": lease.job, "slot": self.name}
            )
            reporter.release("failed", f"{self._host.name} could not rehearse it; waiting for a device")
        else:
            reporter.release("rehearsed", "rehearsed; waiting for a device")
            logger.info("job rehearsed", extra={"job": lease.job, "slot": self.name})
