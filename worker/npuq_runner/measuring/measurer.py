"""What is measured once the script's checks are over: kernels, references, graphs and profiles."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from npuq_base import chips
from npuq_base.findings import Code, SourceLocation
from npuq_base.protocol import Request, Stage
from npuq_runner.launches import Launches
from npuq_runner.measuring import timing
from npuq_runner.measuring.estimate import estimate, roofline, rounded
from npuq_runner.measuring.timing import Latency
from npuq_runner.records import Call, Case, KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target

SECONDS_EACH = 1.0
"""For the samples of one measurement."""
SECONDS_IN_ALL = 30.0
RESERVE_SECONDS = 2.0
PROFILE_SECONDS = 30.0
"""What a capture, and the parsing of it, is expected to need."""
_LAPS, _MOST_LAPS, _LAP_US, _MOST_IN_A_LAP = 3, 12, 30_000, 200
_LEAST_CALLS = timing.MIN_SAMPLES + 3


class _Skipped(Exception):
    """Measuring must never cost a job its verdict."""


class Measurer:
    def __init__(
        self, request: Request, reporter: Reporter, target: Target, kernels: list[KernelRecord], launches: Launches
    ) -> None:
        self._request = request
        self._reporter = reporter
        self._target = target
        self._kernels = kernels
        self._launches = launches
        self._spent = 0.0

    def measure(self, references: Mapping[KernelRecord, Call] | None = None) -> None:
        """Time each launched kernel, its reference if it has one, and each graph; and profile, if that was asked."""
        target, graphs = self._target, self._target.graphs
        launched = [kernel for kernel in self._kernels if kernel.cases]
        kernels = [kernel for kernel in launched if kernel.target == target.kernel_target]
        if target.measures and kernels:
            with self._measuring("timing"):
                for kernel in kernels:
                    self._time_kernel(kernel, (references or {}).get(kernel))
        for number, graph in enumerate(graphs, 1):
            name = "graph replay" if len(graphs) == 1 else f"graph {number} replay"
            self.compare(name, graph.handle.replay, "the same launches, eager", graph.run_eagerly)
        if kernels != launched:
            message = "A kernel for the CPU target ran on the host's CPU. `--device cpu` times it."
            self._reporter.note(Code.NOT_TIMED, message)
        if self._request.options.profile and not target.has_clock:
            for kernel in kernels:
                self._estimate(kernel)
        elif self._request.options.profile and not target.profiles:
            self._reporter.note(Code.NOT_PROFILED, "Nothing was profiled: `--profile` needs an NPU or the emulator.")
        elif self._request.options.profile:
            with self._measuring("profiling"):
                for kernel in kernels:
                    self._profile(kernel)

    @contextmanager
    def _measuring(self, stage: Stage) -> Iterator[None]:
        self._reporter.stage(stage)
        self._target.open()
        with self._launches.unobserved():
            yield

    def _time_kernel(self, kernel: KernelRecord, reference: Call | None) -> None:
        for number, case in enumerate(kernel.cases.values()):
            with self._attempt(f"`{kernel.name}` was not timed", kernel.location):
                launch = _Relaunch(kernel, case)
                latency = self._time(launch, case.seconds, prepare=launch.restore)
                case.measured["latency"] = asdict(latency)
                case.measured["throughput"] = self._throughput(case, latency)
                if number == 0 and case.work and case.work.bound_us(kernel.soc):
                    case.measured["estimate"] = roofline(case.work, kernel.soc)
            if reference and number == 0 and "latency" in case.measured:
                with self._attempt(f"The reference of `{kernel.name}` was not timed", kernel.location):
                    baseline = self._time_callable(reference, whole_call=False)
                    case.measured |= {"reference_latency": asdict(baseline), "speedup": _speedup(latency, baseline)}
            kernel.publish()

    def compare(self, name: str, run: Call, baseline: str, run_baseline: Call) -> None:
        """Time two whole callables in the same way."""
        with self._measuring("timing"), self._attempt(f"`{name}` was not timed"):
            latency = self._time_callable(run, whole_call=True)
            comparison: dict[str, Any] = {"name": name, "latency": asdict(latency), "baseline": baseline}
            with self._attempt(f"`{baseline}` was not timed"):
                slower = self._time_callable(run_baseline, whole_call=True)
                comparison |= {"baseline_latency": asdict(slower), "speedup": _speedup(latency, slower)}
            self._reporter.send("comparison", comparison=comparison)

    def time_alone(self, name: str, run: Call, prepare: Call) -> Latency | None:
        """One side of a comparison, whose other side another run times."""
        with self._measuring("timing"), self._attempt(f"`{name}` was not timed"):
            prepare()
            latency = self._time_callable(run, whole_call=True, prepare=prepare)
            self._reporter.send("comparison", comparison={"name": name, "latency": asdict(latency), "baseline": ""})
            return latency
        return None

    def run_laps(self, run: Call, prepare: Call, latency: Latency) -> None:
        """For the worker to time by its own clock: some calls in a row, and the same steps without the calls."""
        most = min(max(round(_LAP_US / max(latency.median_us, 1)), timing.MIN_SAMPLES), _MOST_IN_A_LAP)
        with self._measuring("timing"), self._attempt("The clock was not checked"):
            expected = most * latency.median_us / 1e6
            self._require(2 * _LAPS * expected)
            busy: list[float] = []
            idle: list[float] = []
            # A busy host stretches laps, and must not cost a right solution its latency.
            while len(busy) < _LAPS or (
                min(busy) - min(idle) > 2 * expected and len(busy) < _MOST_LAPS and self._has_time(2 * max(busy))
            ):
                busy.append(self._lap(run, prepare, most))
                idle.append(self._lap(None, prepare, most))

    def _lap(self, call: Call | None, prepare: Call, calls: int) -> float:
        self._reporter.send("lap", calls=0)
        started = time.perf_counter()
        for _ in range(calls):
            prepare()
            if call:
                call()
            self._target.synchronize()
        self._reporter.send("lap", calls=calls, is_idle=call is None)
        return time.perf_counter() - started

    def _estimate(self, kernel: KernelRecord) -> None:
        case, timeline = next(iter(kernel.cases.values())), next(iter(kernel.timelines), None)
        if not (timeline and timeline.is_whole and case.work and case.work.blocks and kernel.soc):
            message = f"`{kernel.name}` has no estimate: that needs one T.Kernel, whose blocks are not too long."
            self._reporter.note(Code.NOT_PROFILED, message, kernel.location)
            return
        trace = timeline.trace(self._reporter.describe)
        case.measured["estimate"] = estimate(timeline, case.work, kernel.soc) | {
            "timeline": kernel.save_artifact(".timeline.json", trace, self._request.out)
        }
        kernel.publish()

    def _profile(self, kernel: KernelRecord) -> None:
        with self._attempt(f"`{kernel.name}` was not profiled", kernel.location, code=Code.NOT_PROFILED):
            case = next(iter(kernel.cases.values()))
            self._require(PROFILE_SECONDS + 2 * case.seconds)
            folder = self._request.scratch / f"profile-{kernel.index}"
            pipes, trace = self._target.profile(_Relaunch(kernel, case), folder)
            if trace:
                kernel.save_artifact(".trace.json", trace, self._request.out)
            if not pipes:
                raise _Skipped("the profiler recorded no pipe's use")
            case.measured["pipes"] = pipes
            kernel.publish()

    def _time_callable(self, call: Call, *, whole_call: bool, prepare: Call = lambda: None) -> Latency:
        self._require(0)
        started = time.perf_counter()
        with torch.no_grad():
            results = [value for value in tree_leaves(call()) if isinstance(value, torch.Tensor)]
            self._target.synchronize()
            if results and all(result.device.type != self._target.device for result in results):
                raise _Skipped("it computes on the CPU, so its time says nothing of the NPU")
            return self._time(call, time.perf_counter() - started, whole_call=whole_call, prepare=prepare)

    def _time(self, call: Call, once: float, *, whole_call: bool = False, prepare: Call = lambda: None) -> Latency:
        if self._spent > SECONDS_IN_ALL:
            raise _Skipped(f"timing had already taken {SECONDS_IN_ALL:.0f} s")
        self._require(max(_LEAST_CALLS * once, SECONDS_EACH))
        started = time.perf_counter()
        latency = timing.measure(call, self._target.clock(whole_call=whole_call), SECONDS_EACH, prepare)
        self._spent += time.perf_counter() - started
        return latency

    def _has_time(self, seconds: float) -> bool:
        return self._target.seconds_left() >= 1.5 * seconds + RESERVE_SECONDS

    def _require(self, seconds: float) -> None:
        if not self._has_time(seconds):
            raise _Skipped("too little of the job's time was left; raise --timeout")

    @contextmanager
    def _attempt(
        self, failure: str, location: SourceLocation | None = None, code: Code = Code.NOT_TIMED
    ) -> Iterator[None]:
        """A fault of the device is the kernel's, and ends the job. Anything else costs only the figure."""
        try:
            yield
        except Exception as error:
            if self._target.is_fault(error):
                raise
            reason = str(error) if isinstance(error, _Skipped) else f"{type(error).__name__}: {str(error)[:300]}"
            self._reporter.note(code, f"{failure}: {reason}.", location)

    def _throughput(self, case: Case, latency: Latency) -> dict[str, float | None] | None:
        work, soc = case.work, chips.find_soc(self._target.soc)
        if not (latency.median_us and work and (work.flops or work.unique_bytes)):
            return None
        return {
            "tflops": rounded(work.flops / latency.median_us / 1e6) if work.flops else None,
            "peak_tflops": soc.tflops if soc and work.flops and work.operand_bits == 16 else None,
            "gb_per_s": rounded(work.unique_bytes / latency.median_us / 1e3) if work.unique_bytes else None,
            "peak_gb_per_s": soc.gb_per_s if soc and work.unique_bytes else None,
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
    return rounded(baseline.median_us / latency.median_us) if latency.median_us else None
