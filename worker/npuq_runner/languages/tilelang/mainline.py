"""Mainline TileLang, for the 950. The emulator runs both dialects on it."""

import importlib
import sys
from pathlib import Path
from typing import Any

from npuq_base import capacity, schedule
from npuq_base.findings import Finding
from npuq_base.patching import answering, replace
from npuq_runner.languages.tilelang import do_bench
from npuq_runner.languages.tilelang.language import TileLang
from npuq_runner.records import KernelRecord


class Mainline(TileLang):
    @classmethod
    def load(cls) -> None:
        super().load()
        # A binary from this cache would come with no word of what its compiler read.
        replace(importlib.import_module("tilelang.cache.binary_cache").BinaryCache, "load", answering(None))
        schedule.install()

    def begin(self) -> None:
        super().begin()
        if self._target.builds_ahead:
            do_bench.supply_flush(self._reporter, self._target, self._launches.timers)

    def versions(self) -> dict[str, str]:
        return {"tilelang": str(sys.modules["tilelang"].__version__)}

    def _target_of(self, kernel: Any) -> str:
        return str(kernel.target.kind.name)

    def _measure_memory(self, kernel: Any) -> capacity.Usage:
        return capacity.measure(kernel.artifact.device_mod)

    def _overflow(self, record: KernelRecord) -> Finding | None:
        return capacity.overflow(record.function, record.memory)

    def _use_cache(self, folder: Path) -> None:
        self._cache.install("_get_write_cache_path")
