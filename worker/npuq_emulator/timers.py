"""TileLang's timers, made to run what they are given once and to measure nothing."""

from collections.abc import Callable
from typing import Any

import tilelang.profiler
import tilelang.profiler.bench

from npuq_emulator.device import runtime


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: list[float] | None = None,
    *args: Any,
    **kwargs: Any,
) -> float | list[float]:
    fn()
    time = runtime.not_measured()
    return [time] * len(quantiles) if quantiles and len(quantiles) > 1 else time


def replace_do_bench() -> None:
    tilelang.profiler.do_bench = tilelang.profiler.bench.do_bench = do_bench
