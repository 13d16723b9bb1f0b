"""Turns emulation on: `install` once in a process, and `begin` at the start of each job that it forks."""

import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuq_base import capacity, chips, diagnostics, patching, schedule
from npuq_emulator import triton

if TYPE_CHECKING:
    from npuq_emulator.debugging.dumps import Dump

_lowering_cache: Path | None = None
next_kernel = threading.local()
"""Its `lowered` is what the real A2/A3 compiler made of it."""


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

    for module in ("a2", "ascend950.lowering", "timers"):
        importlib.import_module(f"npuq_emulator.{module}")
    schedule.install()
    importlib.import_module("npuq_emulator.ascend950.passes").install()
    patching.wrap(JITKernel, "_compile_and_create_adapter", _emulate)
    patching.wrap(importlib.import_module("tilelang.language.eager.builder").Builder, "set_fileline", _at_the_call)
    caches = importlib.import_module("tilelang.cache")
    for name in ("_ascend_dispatch_map", "_pto_dispatch_map"):
        patching.replace(caches, name, dict.fromkeys(getattr(caches, name), _NoKernelCache()))
    if triton.can_be_emulated():
        importlib.import_module("npuq_emulator.triton.host").install()


def begin(
    *,
    dialect: str | None = None,
    soc: str | None = None,
    cache: Path | None = None,
    root: Path | None = None,
    rehearse: bool = False,
    profile: bool = False,
    dumps: Sequence["Dump"] = (),
) -> str:
    """Gives the emulated SoC. A rehearsal compiles, and computes nothing.

    Lowered kernels are kept under `cache`, with their paths relative to `root`.
    """
    global _lowering_cache
    from npuq_emulator import a2, kernel, timers
    from npuq_emulator.device import host, runtime, tensor

    _lowering_cache = cache and cache / "lowered"
    tensor.skip_arithmetic, kernel.records_timelines, kernel.dumps = rehearse, profile, list(dumps)
    runtime.soc_name = soc if soc and chips.family_of(soc) else chips.emulated_family(soc, dialect).emulated_soc
    timers.replace_do_bench()
    host.install()
    # TileLang looked for a device before there was one. Its profiler and `T.device_assert` go by these.
    for name, value in {"IS_NPU": True, "IS_CUDA": False, "Event": runtime.Event}.items():
        patching.add(importlib.import_module("tilelang.utils.device"), name, value)
    patching.replace(importlib.import_module("tilelang.ascend.debug"), "_IS_ASCEND_AVAILABLE", True)
    if dialect == "adapter":
        a2.activate()
    if triton.can_be_emulated():
        importlib.import_module("npuq_emulator.triton.host").begin(_lowering_cache, root or Path.cwd())
    return runtime.soc_name


def _at_the_call(set_line: Callable[..., None], builder: Any, file: str, line: int, name: str) -> None:
    """What one of TileLang's own macros emits, such as a reduction, belongs to the line that called it."""
    if builder.macro_fileline_stack and file.startswith(sys.modules["tilelang"].__path__[0]):
        file, line, name = builder.macro_fileline_stack[-1]
    set_line(builder, file, line, name)


class _NoKernelCache:
    """TileLang's own cache stores binaries, under a key that needs the device compiler's version."""

    supports_disk_cache = False

    def cached(self, func: Any, out_idx: Any, *args: Any, **options: Any) -> Any:
        from tilelang.jit.kernel import JITKernel

        return JITKernel(func, out_idx, **options)


def _emulate(compile_for_real: Callable[..., Any], jit_kernel: Any, func: Any, out_idx: Any) -> Any:
    from tilelang.jit.abi import prepare_tvm_ffi_callee_allocated_outputs

    from npuq_emulator import a2, ascend950
    from npuq_emulator.ascend950 import lowering
    from npuq_emulator.kernel import EmulatedKernel

    if jit_kernel.target.kind.name != "ascend":
        return compile_for_real(jit_kernel, func, out_idx)
    if a2.owns(func):
        return a2.Kernel(func, out_idx, getattr(next_kernel, "lowered", None))
    pass_configs = dict(jit_kernel.pass_configs or {})
    func, out_idx = prepare_tvm_ffi_callee_allocated_outputs(func, out_idx)
    build = lowering.lower(func, jit_kernel.backend_context, pass_configs, _lowering_cache)
    if finding := capacity.overflow(func, build.memory):
        diagnostics.fail(finding, build.memory)
    return EmulatedKernel(func, out_idx, ascend950.dialect(pass_configs), build)
