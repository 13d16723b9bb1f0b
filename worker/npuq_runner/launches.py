"""Watches every launch: counts it, poisons what is allocated for it, and tells the listeners."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from npuq_base.findings import Code, Finding
from npuq_base.poison import is_poisoned
from npuq_runner.records import Call, Case, KernelRecord, Launch, OutputRecord, RehearsalOver, Shapes
from npuq_runner.repeats import Repeats
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target
from npuq_runner.targets.poisoning import PoisonAllocations
from npuq_runner.work import Work

MAX_CASES = 16
"""How many sets of shapes are told apart for one kernel."""


class Launches:
    def __init__(self, reporter: Reporter, target: Target) -> None:
        self.listeners: list[Callable[[Launch], None]] = []
        self.around: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Entered around all that happens in a launch, the listeners included."""
        self.stand_in: Callable[[Launch], bool] = lambda launch: False
        """May fill in a launch's outputs, in the kernel's place."""
        self.total = 0
        """Ours count too."""
        self.timers: list[str] = []
        """The script's own timers that are running."""
        self.latest: KernelRecord | None = None
        self._reporter = reporter
        self._target = target
        self._ours = False
        self._failed: tuple[BaseException, Launch] | None = None
        self._kept_bytes = 0
        self._lock = threading.Lock()

    def observed(self, record: KernelRecord, launch: Callable[..., Any]) -> Callable[..., Any]:
        """What the script should call in the place of `launch`."""
        skipped = not self._target.computes and not record.is_emulated
        record.call = functools.partial(_make_outputs, record, self._target.device) if skipped else launch
        return functools.partial(self._launch, record, Repeats())

    def expect(self, error: BaseException) -> None:
        """A call that a test wanted to be refused is no launch."""
        if self._failed and self._failed[0] is error:
            record, shapes = self._failed[1].kernel, _shapes(self._failed[1])
            record.launches, record.was_refused, self._failed = record.launches - 1, True, None
            if case := record.cases.get(shapes):
                case.launches -= 1
            record.cases = {key: each for key, each in record.cases.items() if each.launches}

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """For launches that are ours, not the script's."""
        self._ours = True
        try:
            with self.around():
                yield
        finally:
            self._ours = False

    def _launch(self, record: KernelRecord, repeats: Repeats, *args: Any, **options: Any) -> Any:
        assert record.call is not None
        call = functools.partial(record.call, *args, **options)
        self.latest = record
        self.total += 1
        if self._ours:
            return call()
        with self.around(), self._target.launching(record, call):
            return self._observe(record, repeats, call, args)

    def _observe(self, record: KernelRecord, repeats: Repeats, call: Call, args: Any) -> Any:
        benchmarking = bool(self.timers) or repeats.look_like_a_benchmark(args)
        inspectable = self._target.computes and not (benchmarking or self._target.is_capturing())
        # The adapter appends the symbolic sizes to the arguments.
        arguments = {parameter.name: value for parameter, value in zip(record.passed, args, strict=False)}
        launch = Launch(record, arguments, inspectable)

        poisoning = inspectable and not record.is_emulated  # The emulator sees to its own.
        started = time.perf_counter()
        try:
            names = [output.name for output in record.outputs]
            if self.stand_in(launch):
                result = launch.outputs[names[0]] if len(names) == 1 else list(launch.outputs.values()) or None
            else:
                with PoisonAllocations(self._target.synchronize) if poisoning else nullcontext():
                    result = call()
                launch.outputs = dict(zip(names, [result] if len(names) == 1 else result or (), strict=False))
            if inspectable:
                self._target.synchronize()  # So that a fault is raised at the line that caused it.
        except Exception as error:
            self._failed = error, launch
            raise
        finally:
            launch.seconds = time.perf_counter() - started
            self._count(launch, args)
        for name, tensor in launch.written.items():
            if isinstance(tensor, torch.Tensor):
                output = record.written.setdefault(name, OutputRecord(0))
                output.elements, output.written = tensor.numel(), record.count_written(name)
        for finding in _find_unwritten(launch) if poisoning else ():
            self._reporter.finding(finding)
        for listener in self.listeners:
            listener(launch)
        return result

    def _count(self, launch: Launch, args: tuple[Any, ...]) -> None:
        record, shapes = launch.kernel, _shapes(launch)
        with self._lock:
            record.excused = self._reporter.excused & record.excused if record.launches else self._reporter.excused
            record.launches += 1
            if shapes not in record.cases and len(record.cases) < MAX_CASES:
                record.cases[shapes] = Case(
                    shapes, arguments=self._kept(args), seconds=launch.seconds, work=_work(launch, shapes)
                )
            if case := record.cases.get(shapes):
                case.launches += 1
        if record.launches <= 16 or record.launches.bit_count() == 1:
            record.publish()

    def _kept(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The arguments, if they will be timed and holding on to them leaves the script room."""
        if not self._target.measures:
            return None
        size = sum(value.nbytes for value in args if isinstance(value, torch.Tensor))
        if self._kept_bytes + size > self._target.spare_bytes():
            return None
        self._kept_bytes += size
        return args


def _find_unwritten(launch: Launch) -> Iterator[Finding]:
    """Outputs that still hold poison. Only a wide float proves it: any other type may hold those bits by right."""
    for name, output in launch.outputs.items():
        # Poison is a NaN. An NPU looks for those on its fast cores, but compares 16-bit integers on its small CPU.
        if not (output.is_floating_point() and output.element_size() > 1 and output.isnan().any()):
            continue
        if unwritten := int(is_poisoned(output).sum()):
            launch.kernel.written[name].written = output.numel() - unwritten
            message = (
                f"`{launch.kernel.name}` left {unwritten:,} of the {output.numel():,} elements of its output "
                f"`{name}` unwritten, or filled them from memory that was."
            )
            yield Finding(Code.OUTPUT_UNWRITTEN, message, location=launch.kernel.location, verdict="mismatch")


def _make_outputs(kernel: KernelRecord, device: str, *args: Any, **options: Any) -> Any:
    """Stands in for a launch, where the job only compiles."""
    sizes: dict[int | str, Any] = {}
    for parameter, value in zip(kernel.passed, args, strict=False):
        shape = getattr(value, "shape", ())
        sizes |= dict(zip(parameter.shape, shape, strict=False)) if parameter.shape else {parameter.name: value}
    outputs = []
    for output in kernel.outputs:
        shape = [sizes.get(size) if isinstance(size, str) else size for size in output.shape or ()]
        if None in shape or not hasattr(torch, output.dtype):
            raise RehearsalOver(f"only a launch can make `{output.name}`")
        outputs.append(torch.zeros(shape, dtype=getattr(torch, output.dtype), device=device))
    return outputs[0] if len(outputs) == 1 else outputs


def _work(launch: Launch, shapes: Shapes) -> Work | None:
    kernel = launch.kernel
    if all(each.shape is not None and all(isinstance(size, int) for size in each.shape) for each in kernel.parameters):
        return kernel.work
    tensors = (each.name for each in kernel.parameters if each.shape is not None)
    return kernel.count_work(launch.arguments | dict(zip(tensors, shapes, strict=True)))


def _shapes(launch: Launch) -> Shapes:
    values = launch.arguments | launch.outputs
    return tuple(
        tuple(value.shape) if isinstance(value := values.get(parameter.name), torch.Tensor) else parameter.shape
        for parameter in launch.kernel.parameters
        if parameter.shape is not None
    )
