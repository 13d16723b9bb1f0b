"""TileLang's timer, as a script calls it. Mainline's calls a flush that only the newest CANN has."""

import math
import sys
from collections.abc import Callable
from typing import Any

from npuq_base.findings import Code
from npuq_base.patching import wrap, wrap_do_bench
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target

_FLUSH = "aclrtDeviceL2CacheFlush"


def install(reporter: Reporter, target: Target, running: list[str]) -> None:
    """`running` is kept to the backend of each call that is under way."""

    def run(do_bench: Callable[..., Any], fn: Callable[[], Any], *args: Any, **options: Any) -> Any:
        running.append(options.get("backend", "event"))
        try:
            if not target.is_rehearsal:
                return do_bench(fn, *args, **options)
            fn()
        except (AttributeError, RuntimeError) as error:
            if _FLUSH not in str(error):
                raise
            _warn(reporter, "so it gave NaN. The latency in this report does not depend on it")
        finally:
            running.pop()
        count = len(options.get("quantiles") or ())
        return [math.nan] * count if count > 1 else math.nan

    wrap_do_bench(run)


def supply_flush(reporter: Reporter, target: Target, running: list[str]) -> None:
    def flush(_: None) -> int:
        target.flush_buffer.zero_()
        target.synchronize()
        return 0

    def find_flush(find: Callable[[], Callable[[None], int]]) -> Callable[[None], int]:
        try:
            return find()
        except AttributeError:
            if running[-1:] != ["event"]:
                raise  # A profiler would add our flush to the kernel's time.
            _warn(reporter, "so npuq flushed the cache for it by zeroing a buffer")
            return flush

    wrap(sys.modules["tilelang.profiler.torch_bench"], "_get_npu_l2_cache_flush", find_flush)


def _warn(reporter: Reporter, consequence: str) -> None:
    message = f"TileLang's `do_bench` needs `{_FLUSH}`, which this host's CANN or driver lacks, {consequence}."
    reporter.warn(Code.DO_BENCH_FLUSH, message, reporter.user_location())
