"""Mainline TileLang, for the 950. The emulator runs both dialects on it."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from npuq_base import capacity, schedule
from npuq_base.findings import Finding
from npuq_base.patching import wrap
from npuq_runner.languages.tilelang import cache, do_bench
from npuq_runner.languages.tilelang.language import TileLang
from npuq_runner.records import KernelRecord


class Mainline(TileLang):
    @classmethod
    def load(cls) -> None:
        super().load()
        cache.protect("_get_write_cache_path")
        importlib.import_module("tilelang.ascend.callback")
        schedule.install()

    def begin(self) -> None:
        super().begin()
        if self._target.builds_ahead:
            wrap(sys.modules["tilelang.ascend.callback"], "register_ascend_postproc", self._registering_an_edit)
            do_bench.supply_flush(self._reporter, self._target, self._launches.timers)

    def versions(self) -> dict[str, str]:
        return {"tilelang": str(sys.modules["tilelang"].__version__)}

    def _target_of(self, kernel: Any) -> str:
        return str(kernel.target.kind.name)

    def _measure_memory(self, kernel: Any) -> capacity.Usage:
        return capacity.measure(kernel.artifact.device_mod)

    def _overflow(self, record: KernelRecord) -> Finding | None:
        return capacity.overflow(record.function, record.memory)

    def _registering_an_edit(self, register: Callable[..., None], *args: Any, **options: Any) -> None:
        """The cache's keys do not cover what a callback does to the generated code."""
        self._cache.depend_on_the_whole_job()
        register(*args, **options)
