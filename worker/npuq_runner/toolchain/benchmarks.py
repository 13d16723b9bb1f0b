"""Tells a script's own benchmark from its other launches, so that nothing of ours lands inside what it times."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from npuq_runner.reporter import Finding, Reporter
from npuq_runner.toolchain.patching import around_do_bench

INSPECTED_REPEATS = 3
"""More launches than this in a row, on untouched arguments, are taken for a benchmark."""


class DoBench:
    def __init__(self, reporter: Reporter) -> None:
        self.running = 0
        self._reporter = reporter

    def install(self) -> None:
        around_do_bench(self._run)

    def _run(self, do_bench: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self.running += 1
        try:
            return do_bench(*args, **options)
        except (AttributeError, RuntimeError) as error:
            if "aclrtDeviceL2CacheFlush" not in str(error):
                raise
            message = (
                "TileLang's `do_bench` needs `aclrtDeviceL2CacheFlush`, which this host's CANN or driver lacks, "
                "so it gave NaN. The latency in this report does not depend on it."
            )
            self._reporter.finding(Finding("do_bench_unavailable", message, "warning", self._reporter.user_place()))
            return no_time(options.get("quantiles"))
        finally:
            self.running -= 1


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
