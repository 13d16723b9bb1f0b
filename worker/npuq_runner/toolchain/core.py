"""The toolchain as one job sees it."""

import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding
from npuq_base.protocol import Request, Stage
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain import blame, cache, faults, probe, rehearsal, transcript
from npuq_runner.toolchain.compiles import Compiles
from npuq_runner.toolchain.device import Device
from npuq_runner.toolchain.graphs import Graphs
from npuq_runner.toolchain.launches import Launches, Surrounding
from npuq_runner.toolchain.measuring import Measurer
from npuq_runner.toolchain.records import KernelRecord
from npuq_runner.toolchain.timing import Call


def prepare() -> None:
    """Install the hooks that are the same for every job, and import what TileLang would at its first kernel."""
    cache.protect()
    transcript.install()
    importlib.import_module("multiprocessing.synchronize")


class Toolchain:
    def __init__(self, request: Request, reporter: Reporter) -> None:
        self._request = request
        self._reporter = reporter
        self._device = Device(request, reporter)
        self._graphs = Graphs()
        self._launches = Launches(reporter, self._device, self._graphs, lambda: self.around_launch())
        self._compiles = Compiles(request, reporter, self._adopt)
        self._measurer = Measurer(request, reporter, self._device)
        self._plog = faults.Plog(request.out) if self._device.is_hardware else None
        self._diagnosed: dict[Finding, Finding] = {}
        self._faulted = False

        self.device = self._device.type
        """Where tensors belong: `npu` or `cpu`."""
        self.kernels = self._compiles.kernels
        self.after_launch = self._launches.after
        self.around_launch: Surrounding = nullcontext
        """Entered around all that happens in a launch of the script's, the listeners included."""

        self._device.announce()
        self._install()

    def record_of(self, kernel: Any) -> KernelRecord:
        """The record of one of TileLang's kernel objects."""
        record: KernelRecord = kernel.npuq_record
        return record

    def synchronize(self) -> None:
        """Wait for the device, and raise its error if it has one. No verdict is true before this."""
        self._device.synchronize()

    def explain(self, error: BaseException) -> Finding | None:
        """What the error means, if it or its cause came from TileLang, the emulator or the device."""
        finding = next(filter(None, map(self._explain, _causes(error))), None)
        if finding and finding.verdict == "compile_error" and self.device == "cpu" and self._request.dialect:
            return replace(finding, message=f"{finding.message}\n{blame.WRONG_TARGET}")
        return finding

    def measure(self, references: Mapping[KernelRecord, Call] | None = None) -> None:
        """Time each launched kernel, its reference if it has one, and each graph; and profile, if that was asked."""
        target = "c" if self.device == "cpu" else "ascend"
        launched = [kernel for kernel in self.kernels if kernel.cases]
        kernels = [kernel for kernel in launched if kernel.target == target] if self._device.measurable else []
        if kernels or self._graphs.captured:
            with self._measuring("timing"):
                for kernel in kernels:
                    self._measurer.time_kernel(kernel, (references or {}).get(kernel))
                self._measurer.time_graphs(self._graphs.captured)
        if self.device == "npu" and any(kernel.target == "c" for kernel in launched):
            self._note(Code.NOT_TIMED, "A kernel for the CPU target ran on the host's CPU. `--device cpu` times it.")
        if not self._request.options.profile:
            return
        if not self._device.is_hardware:
            self._note(Code.NOT_PROFILED, "Nothing was profiled: `--profile` needs an NPU.")
            return
        with self._measuring("profiling"):
            for kernel in kernels:
                self._measurer.profile(kernel)

    def compare(self, name: str, run: Call, baseline: str, run_baseline: Call) -> None:
        """Time two whole callables in the same way."""
        if self._device.measurable:
            with self._measuring("timing"):
                self._measurer.compare(name, run, baseline, run_baseline)

    def probe(self) -> Finding | None:
        """What is wrong with the device, if anything."""
        finding = probe.probe(self._device)
        self._faulted = finding is not None
        return finding

    def close(self) -> None:
        """Send what is still unsent. Call it after reporting the error that ended the job, if one did."""
        if not self._faulted:
            self._look_for_a_late_fault()
        self._compiles.warn_of_swallowed_failures()
        for record in self.kernels:
            record.publish()
        if self._plog:
            self._plog.close(keep=self._faulted)

    def _look_for_a_late_fault(self) -> None:
        """A job that failed for another reason may have left one, which the next job should not inherit."""
        try:
            self.synchronize()
        except RuntimeError as error:
            if finding := self._explain_fault(error):
                self._reporter.finding(finding)

    def _install(self) -> None:
        request = self._request
        diagnostics.listeners.append(self._hear)
        if request.kind == "cpu":
            os.environ["TILELANG_DEFAULT_TARGET"] = "c"
        elif request.kind == "emulator":
            importlib.import_module("npuq_emulator.session").begin(
                dialect=request.dialect,
                soc=request.soc,
                cache=request.cache,
                rehearse=self._device.rehearsing,
            )
        elif self._device.is_hardware:
            self._graphs.install(self._device.module)
        else:
            rehearsal.begin(self._device.properties_from_afar())
        self._compiles.install()
        self._launches.install()

    def _adopt(self, kernel: Any, record: KernelRecord) -> None:
        kernel.npuq_record = record
        self._launches.watch(kernel, record)

    @contextmanager
    def _measuring(self, stage: Stage) -> Iterator[None]:
        self._reporter.stage(stage)
        self._device.open()
        with self.around_launch(), self._launches.unobserved():
            yield

    def _note(self, code: Code, message: str) -> None:
        self._reporter.finding(Finding(code, message, severity="note"))

    def _explain(self, error: BaseException) -> Finding | None:
        if failed := next((finding for failure, finding in self._compiles.failures if failure is error), None):
            return failed
        if isinstance(error, diagnostics.KernelError):
            return self._diagnosed.get(error.finding)
        if rehearsal.is_to_blame(error):
            return None
        return (
            self._explain_fault(error)
            or blame.missing_tool(error)
            or blame.target_error(error, self._reporter)
            or blame.tracing_error(error, self._reporter)
        )

    def _explain_fault(self, error: BaseException) -> Finding | None:
        fault = faults.recognise(error) if self._device.is_hardware else None
        if fault is None:
            return None
        if fault.code == Code.DEVICE_UNAVAILABLE and self._device.answers():
            fault = faults.NO_SUCH_DEVICE
        self._faulted = True
        message, location = fault.message, self._reporter.user_location(error)
        if fault.suspect:
            self._reporter.send("suspect")
        if fault.verdict == "service_error":
            location = None
        elif fault.suspect and (kernel := self._launches.latest):
            message, location = f"{message} The last kernel launched was `{kernel.name}`.", location or kernel.location
        return Finding(fault.code, message, location=location, verdict=fault.verdict)

    def _hear(self, finding: Finding) -> None:
        if finding.verdict == "compile_error" and transcript.current():
            return  # It is being raised, and counts like any other failed compile.
        self._reporter.finding(self._diagnosed.setdefault(finding, blame.diagnosed(finding, self._reporter)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
