"""TileLang's timers, made to run what they are given once and to measure nothing."""

import math
from collections.abc import Callable
from typing import Any

from tilelang.autotuner import AutoTuner

from npuq_base import patching
from npuq_emulator.device.no_time import not_measured


class _Profile:
    """A detailed profile, of which every figure is NaN."""

    def __getattr__(self, name: str) -> float:
        if not name.startswith(("dur_", "aic_", "aiv_")):
            raise AttributeError(name)
        return math.nan

    def tflops(self, amount: float) -> float:
        return math.nan

    gbps = tflops

    def __repr__(self) -> str:
        return "not measured"


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: list[float] | None = None,
    backend: str = "event",
    *args: Any,
    **kwargs: Any,
) -> Any:
    fn()
    time = not_measured()
    if backend == "msprof_detail":
        return _Profile()
    return [time] * len(quantiles) if quantiles and len(quantiles) > 1 else time


def replace_do_bench() -> None:
    patching.wrap_do_bench(lambda _, *args, **options: do_bench(*args, **options))
    # An autotuner's winner was not timed, and has no binary.
    patching.replace(AutoTuner, "_save_result_to_disk", patching.answering(None))
