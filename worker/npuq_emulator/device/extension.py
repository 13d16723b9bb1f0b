"""A stand-in for the `torch_npu` package, and for the part of CANN's that libraries size their tiles by."""

import importlib.machinery
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from npuq_base import chips, diagnostics, patching
from npuq_base.findings import unsupported
from npuq_emulator.device import contrib, operators, profiler, runtime


class _Lacking:
    """Something of `torch_npu` that the emulator lacks. It may be imported and named, but not called."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Lacking":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Lacking(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        diagnostics.fail(unsupported(self._name))


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    lacking: Callable[[str], Any] = _Lacking(name).__getattr__
    vars(module).update(members, __path__=[], __getattr__=lacking)
    return module


def _get_soc_spec(key: str) -> int:
    capacities = chips.emulated_family(runtime.soc_name).capacities
    known = {f"{memory.upper()}_SIZE": size for memory, size in capacities.items()}
    if key not in known:
        diagnostics.fail(unsupported(f"get_soc_spec({key!r})"))
    return known[key]


def install() -> None:
    platform = {"get_soc_spec": _get_soc_spec, "set_current_compile_soc_info": patching.answering("success")}
    for root in ("tbe", "asc_op_compile_base"):  # CANN has renamed it.
        common = _module(f"{root}.common", platform=_module(f"{root}.common.platform", **platform))
        patching.provide({each.__name__: each for each in (_module(root, common=common), common, common.platform)})
    vars(runtime)["__getattr__"] = _Lacking("torch.npu").__getattr__
    profiling = _module("torch_npu.profiler", **{name: getattr(profiler, name) for name in profiler.__all__})
    contributed = _module("torch_npu.contrib")
    contributed.__path__ = contrib.__path__
    del contributed.__getattr__  # Python then looks for a module of that name.
    parts = {"npu": runtime, "profiler": profiling, "contrib": contributed}
    patching.add(torch.ops, "npu", _module("torch.ops.npu", **operators.BY_NAME))
    package = _module("torch_npu", __version__=torch.__version__.partition("+")[0], **parts, **operators.BY_NAME)
    patching.provide({"torch_npu": package} | {f"torch_npu.{name}": part for name, part in parts.items()})
