"""Tells a script's own benchmark from its other launches, so that nothing of ours lands inside what it times."""

import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from npuq_base.findings import Code, Finding
from npuq_base.patching import wrap, wrap_do_bench
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain import environment
from npuq_runner.toolchain.device import Device

INSPECTED_REPEATS = 3
"""More launches than this in a row, on untouched arguments, are taken for a benchmark."""
_FLUSH = "aclrtDeviceL2CacheFlush"


class DoBench:
    """Mainline's `do_bench` calls a flush that only the newest CANN has, and has no other way."""

    def __init__(self, reporter: Reporter, device: Device) -> None:
        self.running: list[str] = []
        """The backend of each call that is under way."""
        self._reporter = reporter
        self._device = device

    def install(self) -> None:
        wrap_do_bench(self._run)
        if self._device.is_hardware and not environment.is_adapter():
            wrap(sys.modules["tilelang.profiler.torch_bench"], "_get_npu_l2_cache_flush", self._find_flush)

    def _run(self, do_bench: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self.running.append(options.get("backend", "event"))
        try:
            return do_bench(*args, **options)
        except (AttributeError, RuntimeError) as error:
            if _FLUSH not in str(error):
                raise
            self._warn("so it gave NaN. The latency in this report does not depend on it")
            return no_time(options.get("quantiles"))
        finally:
            self.running.pop()

    def _find_flush(self, find: Callable[[], Callable[[None], int]]) -> Callable[[None], int]:
        try:
            return find()
        except AttributeError:
            if self.running[-1:] != ["event"]:
                raise  # A profiler would add our flush to the kernel's time.
            self._warn("so npuq flushed the cache for it by zeroing a buffer")
            return self._flush

    def _flush(self, _: None) -> int:
        self._device.flush_buffer.zero_()
        self._device.synchronize()
        return 0

    def _warn(self, consequence: str) -> None:
        message = f"TileLang's `do_bench` needs `{_FLUSH}`, which this host's CANN or driver lacks, {consequence}."
        self._reporter.finding(Finding(Code.DO_BENCH_FLUSH, message, "warning", self._reporter.user_location()))


def no_time(quantiles: Sequence[float] | None) -> float | list[float]:
    """What `do_bench` gives when nothing was measured."""
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan


class Repeats:
    """Counts a kernel's launches in a row with the very same arguments, without keeping them alive."""

    def __init__(self) -> None:
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        self._state: list[Any] = []
        self._count = 0

    def look_like_a_benchmark(self, args: Sequence[Any]) -> bool:
        state = [_state(value) for value in args]
        if state == self._state and all(tensor() is not None for tensor in self._tensors):
            self._count += 1
        else:
            self._tensors = [weakref.ref(value) for value in args if isinstance(value, torch.Tensor)]
            self._state, self._count = state, 1
        return self._count > INSPECTED_REPEATS


def _state(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        # Nothing tells whether an inference tensor has changed, so it never counts as the same.
        return object() if value.is_inference() else (id(value), value._version)
    return value if isinstance(value, int | float | None) else object()
