"""What is measured once the script's checks are over: kernels, references, graphs and profiles."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from npuq_base import chips
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.protocol import Request
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain import faults, profiling, timing, work
from npuq_runner.toolchain.device import Device
from npuq_runner.toolchain.graphs import Graph
from npuq_runner.toolchain.records import Case, KernelRecord
from npuq_runner.toolchain.timing import Call, Latency

SECONDS_EACH = 1.0
"""For the samples of one measurement."""
SECONDS_IN_ALL = 30.0
RESERVE_SECONDS = 2.0
PROFILE_SECONDS = 30.0
"""What a capture, and the parsing of it, is expected to need."""
_LEAST_CALLS = timing.MIN_SAMPLES + 3


class _Skipped(Exception):
    """Measuring must never cost a job its verdict."""


class Measurer:
    def __init__(self, request: Request, reporter: Reporter, device: Device) -> None:
        self._request = request
        self._reporter = reporter
        self._device = device
        self._spent = 0.0

    def time_kernel(self, kernel: KernelRecord, reference: Call | None) -> None:
        for number, case in enumerate(kernel.cases.values()):
            with self._attempt(f"`{kernel.name}` was not timed", kernel.location):
                launch = _Relaunch(kernel, case)
                latency = self._time(launch, timing.KernelClock, case.seconds, launch.restore)
                case.measured["latency"] = asdict(latency)
                case.measured["throughput"] = self._throughput(kernel, case, latency)
            if reference and number == 0 and "latency" in case.measured:
                with self._attempt(f"The reference of `{kernel.name}` was not timed", kernel.location):
                    baseline = self._time_callable(reference, timing.KernelClock)
                    case.measured |= {"reference_latency": asdict(baseline), "speedup": _speedup(latency, baseline)}
            kernel.publish()

    def time_graphs(self, graphs: list[Graph]) -> None:
        for number, graph in enumerate(graphs, 1):
            name = "graph replay" if len(graphs) == 1 else f"graph {number} replay"
            self.compare(name, graph.handle.replay, "the same launches, eager", graph.run_eagerly)

    def compare(self, name: str, run: Call, baseline: str, run_baseline: Call) -> None:
        with self._attempt(f"`{name}` was not timed"):
            latency = self._time_callable(run, timing.CallClock)
            comparison: dict[str, Any] = {"name": name, "latency": asdict(latency), "baseline": baseline}
            with self._attempt(f"`{baseline}` was not timed"):
                slower = self._time_callable(run_baseline, timing.CallClock)
                comparison |= {"baseline_latency": asdict(slower), "speedup": _speedup(latency, slower)}
            self._reporter.send("comparison", comparison=comparison)

    def profile(self, kernel: KernelRecord) -> None:
        with self._attempt(f"`{kernel.name}` was not profiled", kernel.location, code=Code.NOT_PROFILED):
            case = next(iter(kernel.cases.values()))
            self._require(PROFILE_SECONDS + 2 * case.seconds)
            launch = _Relaunch(kernel, case)
            self._device.flush_buffer.zero_()
            folder = self._request.scratch / f"profile-{kernel.index}"
            profile = profiling.profile(launch, self._device.synchronize, folder)
            if profile.trace:
                kernel.save_artifact(".trace.json", profile.trace, self._request.out)
            if not profile.pipes:
                raise _Skipped("the profiler recorded no pipe's use")
            case.measured["pipes"] = profile.pipes
            kernel.publish()

    def _time_callable(self, call: Call, clock: type[timing.KernelClock]) -> Latency:
        self._require(0)
        started = time.perf_counter()
        with torch.no_grad():
            results = [value for value in tree_leaves(call()) if isinstance(value, torch.Tensor)]
            self._device.synchronize()
            if results and all(result.device.type != self._device.type for result in results):
                raise _Skipped("it computes on the CPU, so its time says nothing of the NPU")
            return self._time(call, clock, time.perf_counter() - started)

    def _time(self, call: Call, clock: type[timing.KernelClock], once: float, prepare: Call = lambda: None) -> Latency:
        if self._spent > SECONDS_IN_ALL:
            raise _Skipped(f"timing had already taken {SECONDS_IN_ALL:.0f} s")
        self._require(max(_LEAST_CALLS * once, SECONDS_EACH))
        started = time.perf_counter()
        chosen: timing.Clock = clock(self._device.flush_buffer) if self._device.is_hardware else timing.HostClock()
        latency = timing.measure(call, chosen, SECONDS_EACH, prepare)
        self._spent += time.perf_counter() - started
        return latency

    def _require(self, seconds: float) -> None:
        if self._device.seconds_left() < 1.5 * seconds + RESERVE_SECONDS:
            raise _Skipped("too little of the job's time was left; raise --timeout")

    @contextmanager
    def _attempt(
        self, failure: str, location: SourceLocation | None = None, code: Code = Code.NOT_TIMED
    ) -> Iterator[None]:
        """A fault of the device is the kernel's, and ends the job. Anything else costs only the figure."""
        try:
            yield
        except Exception as error:
            fault = faults.recognise(error)
            if fault and fault.suspect:
                raise
            reason = str(error) if isinstance(error, _Skipped) else f"{type(error).__name__}: {str(error)[:300]}"
            self._reporter.finding(Finding(code, f"{failure}: {reason}.", severity="note", location=location))

    def _throughput(self, kernel: KernelRecord, case: Case, latency: Latency) -> dict[str, float | None] | None:
        scalars = dict(zip((parameter.name for parameter in kernel.passed), case.arguments or (), strict=False))
        tensors = (parameter.name for parameter in kernel.parameters if parameter.shape is not None)
        values: Mapping[str, Any] = scalars | dict(zip(tensors, case.shapes, strict=True))
        counted = work.count(kernel.function, values)
        if not latency.median_us or not (counted.flops or counted.bytes):
            return None
        soc = chips.find_soc(self._device.soc)
        return {
            "tflops": counted.flops and _rounded(counted.flops / latency.median_us / 1e6),
            "peak_tflops": soc.tflops if soc and counted.flops and counted.half_precision else None,
            "gb_per_s": counted.bytes and _rounded(counted.bytes / latency.median_us / 1e3),
            "peak_gb_per_s": soc.gb_per_s if soc and counted.bytes else None,
        }


class _Relaunch:
    """A launch again, on copies, so that the script's tensors stay as they are."""

    def __init__(self, kernel: KernelRecord, case: Case) -> None:
        if case.arguments is None or kernel.call is None:
            raise _Skipped("its arguments were too large to keep")
        self._call = kernel.call
        copies = {id(value): _copy(value) for value in case.arguments}
        self._arguments = [copies[id(value)] for value in case.arguments]
        passed = zip(kernel.passed, self._arguments, case.arguments, strict=False)
        self._updated = [(copy, value) for parameter, copy, value in passed if parameter.reads and parameter.writes]

    def __call__(self) -> None:
        self._call(*self._arguments)

    def restore(self) -> None:
        """A kernel that works in place must meet the same data each time."""
        for copy, value in self._updated:
            copy.copy_(value.detach())


def _copy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.is_contiguous():
        return tensor.clone()
    # `clone` would close the gaps between rows, and the kernel may be compiled for these strides.
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _speedup(latency: Latency, baseline: Latency) -> float | None:
    return _rounded(baseline.median_us / latency.median_us) if latency.median_us else None


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
