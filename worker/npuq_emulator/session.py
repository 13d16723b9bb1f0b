"""Turns emulation on: `install` once in a process, and `begin` at the start of each job that it forks."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any


@dataclass
class _Job:
    cache: Path | None = None


_job = _Job()


def install_device() -> None:
    """Only the `npu` device and `torch_npu`, with TileLang left as it is."""
    # TileLang looks for a real torch_npu while it loads, so it goes first.
    importlib.import_module("tilelang")
    from npuq_emulator import device

    device.register()


@cache
def install() -> None:
    install_device()
    from tilelang.jit.kernel import JITKernel

    for module in ("a2", "ascend950", "kernel", "lowering", "timers"):
        importlib.import_module(f"npuq_emulator.{module}")
    compile_for_real = JITKernel._compile_and_create_adapter

    @wraps(compile_for_real)
    def compile_or_emulate(self: Any, func: Any, out_idx: Any) -> Any:
        build: Callable[..., Any] = _emulate if self.target.kind.name == "ascend" else compile_for_real
        return build(self, func, out_idx)

    JITKernel._compile_and_create_adapter = compile_or_emulate
    caches = importlib.import_module("tilelang.cache")
    for backends in (caches._ascend_dispatch_map, caches._pto_dispatch_map):
        backends.update(dict.fromkeys(backends, _NoKernelCache()))


def begin(
    *, dialect: str | None = None, soc: str | None = None, cache: Path | None = None, rehearse: bool = False
) -> None:
    """Lowered kernels are kept under `cache`. A rehearsal compiles, but neither runs kernels nor multiplies."""
    from npuq_emulator import a2, timers
    from npuq_emulator.device import chips, runtime, tensor

    _job.cache = cache and cache / "lowered"
    tensor.skip_arithmetic = rehearse
    chip = chips.ASCEND_A2 if dialect == "adapter" else chips.ASCEND_950
    chips.current = replace(chip, name=soc) if soc and soc.startswith("Ascend") else chip
    timers.replace_do_bench()
    # TileLang looked for a device before there was one. Its profiler puts inputs where this says.
    vars(importlib.import_module("tilelang.utils.device")).update(IS_NPU=True, IS_CUDA=False, Event=runtime.Event)
    if dialect == "adapter":
        a2.activate()


class _NoKernelCache:
    """TileLang's own cache stores binaries, under a key that needs the device compiler's version."""

    supports_disk_cache = False

    def cached(self, func: Any, out_idx: Any, *args: Any, **options: Any) -> Any:
        from tilelang.jit.kernel import JITKernel

        return JITKernel(func, out_idx, **options)


def _emulate(jit_kernel: Any, func: Any, out_idx: Any) -> Any:
    from tilelang.jit.abi import prepare_tvm_ffi_callee_allocated_outputs

    from npuq_base import capacity, diagnostics
    from npuq_emulator import a2, ascend950, lowering
    from npuq_emulator.kernel import EmulatedKernel

    pass_configs = dict(jit_kernel.pass_configs or {})
    if a2.owns(func):
        return a2.build(func, out_idx, pass_configs)
    func, out_idx = prepare_tvm_ffi_callee_allocated_outputs(func, out_idx)
    lowered = lowering.lower(func, jit_kernel.backend_context, pass_configs, _job.cache)
    if finding := capacity.overflow(func, lowered.memory):
        diagnostics.fail(finding)
    dialect = ascend950.dialect(pass_configs)
    return EmulatedKernel(
        func, out_idx, dialect, reached="lowered", source=lowered.source, memory=lowered.memory, cached=lowered.cached
    )
