"""The tilelang-ascend adapter, for the A2 and A3."""

import math
import os
import re
import sys
from pathlib import Path
from typing import Any

from npuq_base import capacity, chips
from npuq_base.findings import Finding
from npuq_runner.languages.tilelang.language import TileLang
from npuq_runner.records import KernelRecord

_DECLARED = re.compile(r"InitBuffer\(ascend_(\w+), (\d+)\)")
_PLACED = re.compile(r"(\w+) = ascend_(\w+)\.GetWithOffset<([\w:]+)>\((\d+), (\d+)\)")
_BITS = {"half": 16, "float": 32, "double": 64, "int": 32, "uint": 32, "bool": 8}


class Adapter(TileLang):
    def begin(self) -> None:
        if self._target.is_rehearsal:
            os.environ.setdefault("TL_PLATFORM", (chips.family_of(self._target.soc) or chips.A3).platform)
        super().begin()

    def versions(self) -> dict[str, str]:
        return {"tilelang-ascend": str(sys.modules["tilelang"].__version__)}

    def _target_of(self, kernel: Any) -> str:
        return "ascend"

    def _measure_memory(self, kernel: Any) -> capacity.Usage:
        return memory_of(kernel.artifact.kernel_source)

    def _overflow(self, record: KernelRecord) -> Finding | None:
        over = ((name, used, limit) for name, (used, limit) in record.memory.items() if used > limit)
        return next((capacity.over_capacity(*each) for each in over), None)

    def _use_cache(self, folder: Path) -> None:
        sys.modules["tilelang"].set_cache_dir(folder)  # It reads the variable only as it loads.
        sys.modules["tilelang.autotuner.tuner"].AutoTuner.cache_dir = folder / "autotuner"
        self._cache.install("_get_cache_path")


def memory_of(source: str) -> capacity.Usage:
    """The adapter's Ascend C declares each memory's size, and then places every buffer at an offset."""
    # It declares up to 256 bytes less than the core has, and lets buffers run on into them.
    limits = {name: math.ceil(int(size) / 1024) * 1024 for name, size in _DECLARED.findall(source)}
    used: dict[str, int] = {}
    for buffer, name, element, count, offset in _PLACED.findall(source):
        width = re.search(r"\d+", element)
        bits = int(width[0]) if width else _BITS.get(element, 8)
        end = int(offset) + int(count) * bits // 8
        # Kernels that pass on cards have a hidden buffer that runs past the end. They use only its start.
        used[name] = max(used.get(name, 0), min(end, limits.get(name, end)) if buffer == "tmp_ub" else end)
    return {name: (size, limits[name]) for name, size in used.items() if name in limits}
