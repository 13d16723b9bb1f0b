"""The device that a job runs on: a real NPU, the emulator, the host's CPU, or none, in a rehearsal."""

import functools
import os
import time
from contextlib import suppress
from typing import Any

import torch

from npuq_base import chips
from npuq_base.protocol import Request
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain import cache, environment

OPERATOR_SHARE = 0.8
"""Of the job's remaining time, for one operator: a stuck kernel then fails while the job can still say so."""


class Device:
    def __init__(self, request: Request, reporter: Reporter) -> None:
        self.type = "cpu" if request.kind == "cpu" else "npu"
        self.soc = request.soc
        self.rehearsing = request.mode == "rehearse" or request.options.compile_only
        """No kernel is run."""
        self.is_hardware = request.kind == "npu" and request.mode != "rehearse"
        self.measurable = request.kind != "emulator" and not self.rehearsing
        self.module: Any = torch.get_device_module(self.type)
        self._request = request
        self._reporter = reporter
        self._deadline = time.monotonic() + request.timeout
        self._opened = False
        self._notes = request.cache / "device-1.json"

    def announce(self) -> None:
        versions = environment.python_versions()
        if self._request.kind == "npu":
            versions |= environment.ascend_versions()
        self._reporter.send("environment", soc=self.soc, versions=versions)

    def open(self) -> None:
        """Call before using the device. It waits until then because the script may set variables, or fork, first."""
        if self._opened or not self.is_hardware:
            return
        self._opened = True
        self.module.init()
        # torch_npu's own limit is nine minutes. Older releases, of it or of CANN, cannot change that.
        with suppress(AttributeError, RuntimeError):
            self.module.set_op_timeout_ms(int(max(1.0, self.seconds_left() * OPERATOR_SHARE) * 1000))
        self.soc = self.module.get_device_name()  # npu-smi tells only the family of an A3.
        self.announce()
        properties = self._properties()
        values = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
        cache.write_notes(self._notes, {name: value for name, value in values.items() if isinstance(value, int)})

    def properties_from_afar(self) -> dict[str, Any]:
        """What can be said of the device without it: what it told this user's last job, or else its SoC's figures."""
        figures = chips.find_soc(self.soc)
        cores = {"cube_core_num": figures.cube_cores, "vector_core_num": 2 * figures.cube_cores} if figures else {}
        return {"name": self.soc or "", **cores, **cache.read_notes(self._notes)}

    def answers(self) -> bool:
        try:
            self.module.synchronize(0)
        except RuntimeError:
            return False
        return True

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def is_capturing(self) -> bool:
        # Releases without graphs cannot be asked.
        return bool(getattr(self.module, "is_current_stream_capturing", bool)())

    def synchronize(self) -> None:
        """Wait for the device, and raise its error if it has one. A script that never used it is not made to."""
        if self.is_hardware and self.module.is_initialized() and not self.is_capturing():
            self.module.synchronize()

    @functools.cached_property
    def flush_buffer(self) -> torch.Tensor:
        """Zeroing it pushes all else out of the L2 cache."""
        return torch.empty(chips.flush_bytes(self.soc) // 4, dtype=torch.int32, device=self.type)

    def spare_bytes(self) -> int:
        """How much memory may be tied up in arguments that wait to be timed."""
        if self.is_hardware:
            return int(self._properties().total_memory) // 4
        return min(2**30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)

    def _properties(self) -> Any:
        return self.module.get_device_properties(self.module.current_device())
