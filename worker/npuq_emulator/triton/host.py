"""What Triton's Python side needs of a card: a driver, a compiler and a timer."""

import importlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from npuq_base import diagnostics, patching
from npuq_base.findings import unsupported
from npuq_emulator.device import runtime
from npuq_emulator.device.no_time import not_measured
from npuq_emulator.triton import compiler
from npuq_emulator.triton.kernel import EmulatedKernel

_EXTENSIONS = """
    cast compile_hint extract_slice flip get_element insert_slice multibuffer parallel sort sync_block_all
    sync_block_set sync_block_wait
"""


class Utilities:
    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": 1,
            "num_aicore": self.get_aicore_num(),
            "num_vectorcore": self.get_aivector_core_num(),
        }

    def get_arch(self) -> str:
        return runtime.soc_name

    def get_aicore_num(self) -> int:
        return runtime.emulated_soc().cube_cores

    def get_aivector_core_num(self) -> int:
        return runtime.emulated_soc().vector_cores


class TensorDescriptor:
    def __init__(self, *args: Any, **options: Any) -> None:
        diagnostics.fail(unsupported("a TensorDescriptor that the host makes"))

    @classmethod
    def from_tensor(cls, *args: Any, **options: Any) -> "TensorDescriptor":
        return cls()


def install() -> None:
    driver = SimpleNamespace(
        utils=Utilities(),
        get_current_target=lambda: GPUTarget("npu", runtime.soc_name, 0),
        get_benchmarker=lambda: lambda fn, **options: fn(),
        get_device_interface=lambda: torch.npu,  # type: ignore[attr-defined]
        get_active_torch_device=lambda: torch.device("npu", 0),
        **dict.fromkeys(("get_current_device", "get_current_stream", "set_current_device"), patching.answering(0)),
    )
    triton.runtime.driver.set_active(driver)
    patching.replace(importlib.import_module("triton.backends.ascend.driver"), "NPUUtils", Utilities)
    for name in ("do_bench", "do_bench_npu"):
        patching.replace(triton.testing, name, _do_bench)
    patching.wrap(triton.runtime.Autotuner, "_bench", _rank)
    _provide_later_names()


def begin(cache: Path | None, root: Path) -> None:
    def compile_for_the_emulator(source: Any, target: Any = None, options: Any = None) -> EmulatedKernel:
        os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
        target, options = target or triton.runtime.driver.active.get_current_target(), dict(options or {})
        return EmulatedKernel(source, options, compiler.build(source, target, options, cache, str(root)))

    for owner in (triton, triton.compiler):
        patching.replace(owner, "compile", compile_for_the_emulator)


def _do_bench(fn: Callable[[], object], *args: Any, quantiles: list[float] | None = None, **options: Any) -> Any:
    fn()
    return [not_measured()] * len(quantiles) if quantiles and len(quantiles) > 1 else not_measured()


def _rank(bench: Callable[..., Any], *args: Any, **options: Any) -> list[float]:
    """With no times, the first configuration that builds is chosen."""
    times = bench(*args, **options)
    return [float(times == [math.inf] * 3)] * 3


def _provide_later_names() -> None:
    """Later releases keep Ascend's extensions under `cann`, and today's libraries import them from there."""
    language, name = triton.language, "triton.language.extra.cann"
    cann, extension = ModuleType(name), ModuleType(f"{name}.extension")
    libdevice = importlib.import_module("triton.language.extra.ascend.libdevice")
    vars(extension).update({each: getattr(language, each) for each in _EXTENSIONS.split()})
    vars(cann).update(extension=extension, libdevice=libdevice, __path__=[])
    patching.add(language.extra, "cann", cann)
    # Libraries import this for their GPU kernels, whichever device they run on.
    descriptors = ModuleType("triton.tools.tensor_descriptor")
    vars(descriptors).update(TensorDescriptor=TensorDescriptor)
    patching.provide({descriptors.__name__: descriptors})
    patching.provide({name: cann, extension.__name__: extension, f"{name}.libdevice": libdevice})
