"""The target that is a card."""

import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from npuq_base import notes
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.protocol import Request
from npuq_runner.records import Call, KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.targets.ascend import Ascend
from npuq_runner.targets.clocks import CallClock, Clock, KernelClock
from npuq_runner.targets.hardware import faults, profiling
from npuq_runner.targets.hardware.graphs import Graphs

OPERATOR_SHARE = 0.8
"""Of the job's remaining time, for one operator: a stuck kernel then fails while the job can still say so."""
_PLOG_SECONDS = 0.3
"""A thread of the runtime writes its log about every 0.2 s, and would die with the job."""


class Npu(Ascend):
    profiles = True

    def __init__(self, request: Request, reporter: Reporter) -> None:
        super().__init__(request, reporter)
        self._graphs = Graphs()
        self.graphs = self._graphs.captured
        self._last_launched: KernelRecord | None = None
        self._opened = self._faulted = False

    @classmethod
    def load(cls) -> None:
        importlib.import_module("torch_npu")
        super().load()

    @classmethod
    def survives_fork(cls) -> bool:
        return not torch.get_device_module(cls.device).is_initialized()

    def find_obstacle(self) -> Finding | None:
        # Counting starts no runtime. A card that another container holds raises nothing: it is just not there.
        return None if self.module.device_count() else self._report(faults.UNAVAILABLE, None)

    def begin(self) -> None:
        self._graphs.install(self.module)

    def open(self) -> None:
        if self._opened:
            return
        self._opened = True
        torch.empty(1, device=self.device)  # The device's first use would reset the limit below.
        # torch_npu's own limit is nine minutes. Older releases, of it or of CANN, cannot change that.
        with suppress(AttributeError, RuntimeError):
            self.module.set_op_timeout_ms(int(max(1.0, self.seconds_left() * OPERATOR_SHARE) * 1000))
        self.soc = self.module.get_device_name()  # npu-smi tells only the family of an A3.
        self._reporter.environment(self.soc)
        properties = self._properties()
        values = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
        notes.write(self._properties_file, {name: value for name, value in values.items() if isinstance(value, int)})

    def close(self) -> None:
        # A job that failed for another reason may have left a fault, which the next job should not inherit.
        try:
            if not self._faulted:
                self.synchronize()
        except RuntimeError as error:
            if finding := self.explain_fault(error):
                self._reporter.finding(finding)
        if self._faulted:
            time.sleep(_PLOG_SECONDS)

    @contextmanager
    def launching(self, kernel: KernelRecord, launch: Call) -> Iterator[None]:
        with self._graphs.step(launch):
            self.open()
            self._last_launched = kernel
            yield

    def synchronize(self) -> None:
        # A script that never used the device is not made to start it.
        if self.module.is_initialized() and not self.is_capturing():
            self.module.synchronize()

    def explain_fault(self, error: BaseException) -> Finding | None:
        fault = faults.recognise(error)
        if fault is None:
            return None
        if fault.code == Code.DEVICE_UNAVAILABLE and self._answers():
            fault = faults.NO_SUCH_DEVICE
        return self._report(fault, self._reporter.user_location(error))

    def _report(self, fault: faults.Fault, location: SourceLocation | None) -> Finding:
        self._faulted = True
        message = fault.message
        if fault.suspect:
            self._reporter.send("suspect")
        if fault.verdict == "service_error":
            location = None
        elif fault.suspect and fault.code != Code.OPERATOR_ARGUMENT and (kernel := self._last_launched):
            message, location = f"{message} The last kernel launched was `{kernel.name}`.", location or kernel.location
        return Finding(fault.code, message, location=location, verdict=fault.verdict)

    def is_fault(self, error: BaseException) -> bool:
        fault = faults.recognise(error)
        return fault is not None and fault.suspect

    def clock(self, *, whole_call: bool) -> Clock:
        return (CallClock if whole_call else KernelClock)(self.flush_buffer)

    def profile(self, launch: Call, folder: Path) -> tuple[dict[str, float], bytes | None]:
        self.flush_buffer.zero_()
        return profiling.profile(launch, self.synchronize, folder)

    def spare_bytes(self) -> int:
        return int(self._properties().total_memory) // 4

    def _answers(self) -> bool:
        try:
            self.module.synchronize(0)
        except RuntimeError:
            return False
        return True

    def _properties(self) -> Any:
        return self.module.get_device_properties(self.module.current_device())
