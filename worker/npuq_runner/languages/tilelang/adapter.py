"""The tilelang-ascend adapter, for the A2 and A3."""

import math
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npuq_base import capacity, chips, patching
from npuq_base.findings import Finding
from npuq_runner.languages.tilelang import cache
from npuq_runner.languages.tilelang.language import TileLang
from npuq_runner.records import KernelRecord

_DECLARED = re.compile(r"InitBuffer\(ascend_(\w+), (\d+)\)")
_PLACED = re.compile(r"(\w+) = ascend_(\w+)\.GetWithOffset<([\w:]+)>\((\d+), (\d+)\)")
_BITS = {"half": 16, "float": 32, "double": 64, "int": 32, "uint": 32, "bool": 8}


class Adapter(TileLang):
    @classmethod
    def load(cls) -> None:
        super().load()
        patching.wrap(cache.protect("_get_cache_path"), "_save_kernel_to_disk", _saving_atomically)

    def begin(self) -> None:
        super().begin()
        if self._target.is_rehearsal:
            patching.replace(_autotuner(), "_save_result_to_disk", patching.answering(None))
            os.environ.setdefault("TL_PLATFORM", (chips.family_of(self._target.soc) or chips.A3).platform)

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
        super()._use_cache(folder)
        sys.modules["tilelang"].set_cache_dir(folder)  # It reads the variable only as it loads.
        _autotuner().cache_dir = folder / "autotuner"


def _autotuner() -> Any:
    return sys.modules["tilelang.autotuner.tuner"].AutoTuner


def _saving_atomically(save: Callable[..., None], kernel_cache: Any, key: str, *args: Any) -> None:
    """The adapter writes an entry in place, over a library that another job may be running."""
    draft = f".draft-{uuid.uuid4().hex}"
    try:
        save(kernel_cache, draft, *args)
        Path(kernel_cache._get_cache_path(draft)).rename(kernel_cache._get_cache_path(key))
    except OSError:
        shutil.rmtree(kernel_cache._get_cache_path(draft), ignore_errors=True)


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
