"""A host's worker: its slots, and the threads that keep the pool and them informed."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from npuq import __version__
from npuq.errors import ConfigurationError
from npuq.models.pool import Worker as Advertisement
from npuq_pool.errors import Conflict, Unavailable
from npuq_pool.store import Store
from npuq_pool.store.leases import Lease, Wakeup
from npuq_worker.ascend.smi import SmiError
from npuq_worker.host import Host
from npuq_worker.sandbox import SandboxError
from npuq_worker.slots.base import Slot
from npuq_worker.slots.compiler import Rehearsals
from npuq_worker.slots.context import Context
from npuq_worker.slots.device import DeviceSlot

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, host: Host, store: Store, message_for: Callable[[str], Wakeup]) -> None:
        self._host, self._store, self._settings = host, store, host.settings
        self._instance = secrets.token_hex(8)
        self._context = Context(host, store, message_for)
        self._devices = [
            DeviceSlot(self._context, each, lambda: self._rehearsals.can_keep_up()) for each in host.devices
        ]
        self._npus = [slot for slot in self._devices if slot.device.kind == "npu"]
        self._rehearsals: Rehearsals = Rehearsals(self._context, self._npus)
        self._slots: list[Slot] = [*self._devices, *self._rehearsals.slots]

    def take_turn(self, name: str, on_claim: Callable[[Lease], None]) -> str | None:
        """Run that slot's next job, and give its id. A message for a slot that is gone was an earlier worker's."""
        slot = next((slot for slot in self._slots if slot.name == name), None)
        return slot.answer(on_claim) if slot else None

    def has_missed_a_message(self) -> bool:
        """Since this was last asked."""
        has_missed = self._context.missed_a_message.is_set()
        self._context.missed_a_message.clear()
        return has_missed

    def drain(self) -> None:
        """Finish the running jobs, take no more, and return from `run`."""
        self._context.draining.set()
        self._context.changed.set()
        for slot in self._slots:
            slot.wake()

    def quit(self) -> None:
        """Stop the running jobs, hand them back to the queue, and return from `run`."""
        self._context.quitting.set()
        self.drain()

    def run(self) -> None:
        try:
            self._host.remove_leftovers()
        except SandboxError as error:
            raise ConfigurationError(str(error)) from error
        if self._npus:
            self._survey()
            _in_background(self._keep_surveying)
        self._advertise(is_joining=True)
        logger.info("worker joined", extra={"worker": self._host.name, "slots": [slot.name for slot in self._slots]})
        for hazard in self._store.hazards():
            logger.warning("%s", hazard)
        self._store.housekeeping.start()
        _in_background(self._hear_cancellations)

        running = set(self._slots)
        threads = [
            threading.Thread(target=self._run_slot, args=(slot, running), name=slot.name) for slot in self._slots
        ]
        for thread in threads:
            thread.start()
        try:
            self._beat_while(lambda: bool(running))
        finally:
            self.quit()
            for thread in threads:
                thread.join()
        with suppress(Unavailable):
            self._advertise(is_leaving=True)
        logger.info("worker left", extra={"worker": self._host.name})

    def _run_slot(self, slot: Slot, running: set[Slot]) -> None:
        try:
            slot.run()
        finally:
            running.discard(slot)
            self._context.changed.set()

    def _beat_while(self, is_running: Callable[[], bool]) -> None:
        while is_running():
            has_changed = self._context.changed.wait(min(self._settings.lease_seconds / 6, 2.0))
            self._context.changed.clear()
            try:
                self._advertise()
            except Unavailable:
                continue
            except Conflict:
                logger.error("replaced by another worker of this name", extra={"worker": self._host.name})
                raise
            if has_changed:
                for slot in self._slots:
                    slot.wake()

    def _advertise(self, *, is_joining: bool = False, is_leaving: bool = False) -> None:
        advertisement = Advertisement(
            name=self._host.name,
            sandbox=self._settings.sandbox,
            unconfined=self._host.unconfined,
            version=__version__,
            toolchains={name: self._context.versions.get(name, {}) for name in self._host.toolchains},
            devices=[slot.advertisement() for slot in self._devices],
        )
        online_for = 0 if is_leaving else self._settings.lease_seconds
        drained = self._store.pool.advertise(
            advertisement, self._instance, online_for, is_joining=is_joining, forget_after=self._settings.forget_seconds
        )
        for slot in self._devices:
            if slot.is_drained != (slot.name in drained):
                slot.is_drained = slot.name in drained
                self._context.changed.set()
        if path := self._settings.heartbeat_file:
            try:
                path.touch()
            except OSError as error:
                raise ConfigurationError(f"NPUQ_HEARTBEAT_FILE cannot be written: {error}") from error

    def _survey(self) -> None:
        began = time.monotonic()
        try:
            chips, own_pids = self._host.survey(), self._host.own_pids()
        except (SmiError, SandboxError) as error:  # a device that has really failed will fail its next probe
            logger.warning("could not survey the devices: %s", error)
            return
        for slot in self._npus:
            slot.observe(chips.get(slot.name), own_pids, began)

    def _keep_surveying(self) -> None:
        while not self._context.draining.wait(self._settings.health_seconds):
            self._survey()

    def _hear_cancellations(self) -> None:
        """One that is missed here is heard at the job's next renewal."""
        while True:
            with suppress(Unavailable):
                for job in self._store.leases.cancellations():
                    self._context.cancelled.append(job)
            time.sleep(1)


def _in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=work.__name__.strip("_"), daemon=True).start()
