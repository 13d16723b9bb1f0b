"""The slot of an NPU, or of the emulator."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from npuq.models.outcome import Outcome, Verdict
from npuq.models.pool import Device
from npuq_pool.routing import routes_of, toolchain_needed
from npuq_pool.store.leases import Claimant, Lease
from npuq_worker.ascend.discovery import Chip
from npuq_worker.host import Placement
from npuq_worker.sandbox import Sandbox, SandboxError
from npuq_worker.slots.base import Slot
from npuq_worker.slots.context import Context
from npuq_worker.slots.health import NpuHealth
from npuq_worker.slots.reporter import LeaseReporter
from npuq_worker.stages import Execution, Recorder, Task, execute, sanitize

logger = logging.getLogger(__name__)

_PROBE_TIMEOUT = 120.0
_HEAD_START_SECONDS = 1.0
"""After a fault of the device's own, so that the job goes to another if one is free."""
_BEYOND_DOUBT = (Verdict.PASSED, Verdict.COMPILED, Verdict.CANCELLED)
"""Verdicts that a broken device cannot have caused."""


class DeviceSlot(Slot):
    """Takes no job until its device has passed a probe: at the start, and after each suspect end."""

    def __init__(self, context: Context, device: Device, host_rehearses: Callable[[], bool]) -> None:
        super().__init__(context, device.name)
        self.device = device
        self.is_drained = False
        self.routes = routes_of(device, self._host.toolchains)
        self._host_rehearses = host_rehearses
        self._health = NpuHealth()
        self._was_probed = self._has_warmed_up = False
        self._quarantine: str | None = None
        self._probe_at: float | None = time.monotonic()

    @property
    def is_starting(self) -> bool:
        """Whether its first probe, which gives the SoC's full name, is under way."""
        return self.advertisement().state == "starting" and not self.is_drained

    @property
    def is_admitted(self) -> bool:
        return self._probe_at is None

    def advertisement(self) -> Device:
        if self._quarantine:
            state, reason = "quarantined", self._quarantine
        elif obstacle := self._obstacle():
            state, reason = "unavailable", obstacle
        else:
            state, reason = "idle" if self._was_probed else "starting", None
        return self.device.model_copy(update={"state": state, "reason": reason})

    def observe(self, chip: Chip | None, own_pids: Collection[int], began: float) -> None:
        if chip:
            self.device.health = chip.health
            self.device.memory_used_mb, self.device.memory_total_mb = chip.memory_used_mb, chip.memory_total_mb
        before = self._health.obstacle
        self._health.observe(chip, own_pids, began)
        if self._health.obstacle != before:
            logger.warning("device %s", self._health.obstacle or "is available again", extra={"slot": self.name})
            self._context.changed.set()
            self.wake()

    def _obstacle(self) -> str | None:
        if self._context.draining.is_set():
            return "its worker is stopping"
        if self.routes:
            return self._health.obstacle
        toolchain = toolchain_needed(self.device)
        return f"its host names no {toolchain} toolchain" if toolchain else "no TileLang compiles for this chip"

    def _get_ready(self) -> bool:
        if self.is_drained or self._obstacle():
            self._stop_sandboxes()
            return False
        if self._probe_at is not None and time.monotonic() >= self._probe_at:
            self._probe(self._host.placement(self.device), self._context.draining.is_set)
        if self.device.kind == "npu":
            for sandbox in self._sandboxes.values():
                if sandbox.idle_seconds > self._host.settings.sandbox_idle_seconds:
                    sandbox.stop()
        if self._is_ready() and not self._has_warmed_up and (compiler := self._compiler):
            self._has_warmed_up = True
            with suppress(SandboxError):
                compiler.start()
        return self._is_ready()

    @property
    def _compiler(self) -> Sandbox | None:
        """An emulator slot keeps the real A2/A3 compiler warm beside its own sandbox."""
        has_one = self.device.kind == "emulator" and "adapter" in self._host.toolchains
        return self._sandbox("adapter") if has_one else None

    def _is_ready(self) -> bool:
        return self.is_admitted and not self.is_drained and not self._obstacle()

    def _claimant(self) -> Claimant:
        if self.device.kind == "npu":
            return Claimant(self._host.name, self.name, "npu", self.routes, self._wakeup, not self._host_rehearses())
        return Claimant(self._host.name, self.name, "emulator", self.routes, self._wakeup)

    def _work(self, lease: Lease, reporter: LeaseReporter) -> None:
        placement = self._host.placement(self.device, str(lease.spec.options.get("device")), lease.spec.dialect)
        task = Task.from_spec(lease.spec, lease.files(), lease.user, placement, "run", lease.sanitized)
        if lease.route not in self.routes:  # An NPU job comes to an emulator slot only to be sanitized.
            self._sanitize(task, placement, reporter)
            return
        with self._health.in_use():
            execution = execute(self._sandbox(placement.toolchain), task, reporter, self._compiler)
        slot = f"{self._host.name}/{self.name}"
        if execution.suspect or execution.sandbox_failed:
            self._probe_at = time.monotonic()
        if execution.sandbox_failed:
            self._hand_back(execution, lease, placement, reporter)
            return
        if execution.suspect and execution.outcome.verdict not in _BEYOND_DOUBT:
            self._probe(placement, self._context.quitting.is_set)
            if self._quarantine:
                reporter.release("failed", f"{slot} failed its probe afterwards, and is quarantined")
                return
            if execution.outcome.verdict == Verdict.SERVICE_ERROR:
                reporter.release("failed", f"{slot} had a fault of its own ({execution.outcome.summary.rstrip('.')})")
                self._context.draining.wait(_HEAD_START_SECONDS)
                return
        self._finish(lease, reporter, execution, placement, self._is_ready())

    def _hand_back(self, execution: Execution, lease: Lease, placement: Placement, reporter: LeaseReporter) -> None:
        """A job that never started, on a slot that is now out, has used no attempt: a host may have many such slots."""
        cause = execution.outcome.summary.rstrip(".")
        logger.warning("the sandbox failed: %s", cause, extra={"job": lease.job, "slot": self.name})
        if not execution.has_started:
            self._probe(placement, self._context.quitting.is_set)
        remark = f"the sandbox of {self._host.name}/{self.name} failed ({cause})"
        reporter.release("interrupted" if self._quarantine else "failed", remark)
        if not execution.has_started and not self._quarantine:
            self._context.draining.wait(_HEAD_START_SECONDS)

    def _sanitize(self, task: Task, placement: Placement, reporter: LeaseReporter) -> None:
        digest = sanitize(self._sandbox(placement.toolchain), task, Recorder(reporter.should_stop), self._compiler)
        if digest is None:
            reporter.release("interrupted", f"worker {self._host.name} stopped")
        else:
            reporter.release("sanitized", "checked on the emulator; waiting for a device", digest)

    def _probe(self, placement: Placement, should_stop: Callable[[], bool]) -> None:
        task = Task(mode="probe", kind=placement.kind, soc=self.device.soc, timeout=_PROBE_TIMEOUT)
        with self._health.in_use():
            outcome = execute(self._sandbox(placement.toolchain), task, Recorder(should_stop)).outcome
        if outcome.verdict == Verdict.PASSED:
            self._admit(outcome, placement.toolchain)
        elif outcome.verdict != Verdict.CANCELLED:
            self._stop_sandboxes()
            self._quarantine = outcome.summary
            self._probe_at = time.monotonic() + self._host.settings.probe_seconds
            details = "\n".join(finding.message for finding in outcome.findings) or outcome.summary
            logger.error("device quarantined: %s", details, extra={"slot": self.name})
        self._was_probed = True
        self._context.changed.set()

    def _admit(self, probe: Outcome, toolchain: str) -> None:
        if self._quarantine:
            logger.warning("device re-admitted", extra={"slot": self.name})
        self._quarantine = self._probe_at = None
        if probe.ran_on:
            self._context.versions[toolchain] = probe.ran_on.versions
            if self.device.kind == "npu":
                self.device.soc = probe.ran_on.soc or self.device.soc
