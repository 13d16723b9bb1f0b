"""The tilelang-ascend adapter, for the A2 and A3."""

import hashlib
import math
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from npuq_base import capacity, chips, notes, patching, tir
from npuq_base.findings import Code, Finding
from npuq_base.lowered import Lowered
from npuq_runner.languages.tilelang import auto_sync
from npuq_runner.languages.tilelang.language import TileLang
from npuq_runner.records import KernelRecord

_DECLARED = re.compile(r"InitBuffer\(ascend_(\w+), (\d+)\)")
_PLACED = re.compile(r"(\w+) = ascend_(\w+)\.GetWithOffset<([\w:]+)>\((\d+), (\d+)\)")
_BITS = {"half": 16, "float": 32, "double": 64, "int": 32, "uint": 32, "bool": 8}
_CHECKER = Path(auto_sync.__file__).read_bytes()


class Adapter(TileLang):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._made: dict[int, dict[str, Any]] = {}
        """By thread, what the compiler has just made."""

    def begin(self) -> None:
        if self._target.is_rehearsal:
            os.environ.setdefault("TL_PLATFORM", (chips.family_of(self._target.soc) or chips.A3).platform)
        super().begin()
        if self._target.only_lowers:
            tilelang = sys.modules["tilelang"]
            patching.wrap(sys.modules["tilelang.jit.kernel"].JITKernel, "_compile_and_create_adapter", self._lower)
            patching.replace(tilelang.contrib.cc, "get_cplus_compiler", patching.answering("none is needed"))
            patching.replace(tilelang.cache.kernel_cache, "is_cache_enabled", patching.answering(False))

    def close(self, is_whole: bool) -> None:
        super().close(is_whole)
        if self._target.only_lowers and is_whole and self.kernels:
            self._gate.tell_of_the_end()

    def _lower(self, _: Any, kernel: Any, function: tir.Node, out_idx: Any, workspace_idx: Any) -> Any:
        """Stops where CANN would take over."""
        tilelang, configs = sys.modules["tilelang"], dict(kernel.pass_configs)
        key = repr([self._compiler, function.script(show_meta=True), kernel.target, kernel.platform, configs])
        path = self._request.cache / "lowered" / hashlib.sha256(key.encode() + _CHECKER).hexdigest()
        if not (made := notes.read(path)) or self._edits_generated_code():
            with tilelang.tvm.transform.PassContext(opt_level=3, config=configs):
                artifact = tilelang.lower(function, target=kernel.target, platform=kernel.platform)
            made = {"source": artifact.kernel_source, "hazards": None}
            if configs.get("tl.ascend_auto_sync"):
                made["hazards"] = auto_sync.hazards(artifact.device_mod.functions_items()[0][1])
            notes.write(path, made)
        self._made[threading.get_ident()] = made
        count = len(function.params)
        result_idx, workspace_idx = (
            [index % count for index in ([each] if isinstance(each, int) else each or ())]
            for each in (out_idx, workspace_idx)
        )
        return SimpleNamespace(
            func=None,
            reached="lowered",
            dynamic_symbolic_map={},
            result_idx=result_idx,
            workspace_idx=workspace_idx,
            params=sys.modules["tilelang.engine.lower"].extrac_params(function),
            get_kernel_source=patching.answering(made["source"]),
        )

    @contextmanager
    def _compiling(self, record: KernelRecord) -> Iterator[None]:
        if not self._target.only_lowers:
            with super()._compiling(record):
                yield
            return
        crash = f"{self._compiler} crashed while it lowered `{record.name}`."
        self._gate.tell(record, Lowered(self._compiler, crash, Code.COMPILER_CRASH))
        try:
            with super()._compiling(record):
                yield
        finally:
            code = self._failures[-1][1].code if record.failure else None
            made = self._made.pop(threading.get_ident(), {})
            self._gate.tell(
                record, Lowered(self._compiler, record.failure, code, log=record.log, memory=record.memory, **made)
            )

    def versions(self) -> dict[str, str]:
        return {"tilelang-ascend": str(sys.modules["tilelang"].__version__)}

    def _target_of(self, kernel: Any) -> str:
        return "ascend"

    def _measure_memory(self, kernel: Any) -> capacity.Usage:
        return memory_of(kernel.adapter.get_kernel_source(kernel_only=True))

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
