"""Makes the imported `tilelang` look like the adapter's, for the rest of this process."""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

import tilelang
import tilelang.language as mainline
import tvm
from tvm.tirx.script import builder as tir

from npuq_base import diagnostics, patching
from npuq_base.findings import SourceLocation, unsupported
from npuq_emulator.a2 import autotuner, host, language, nesting, tracing
from npuq_emulator.a2.host import RELEASE
from npuq_emulator.a2.operations.table import TILE_FUNCTIONS

_SHARED = """
    serial unroll vectorized grid If Then Else While func_attr evaluate meta_var loop_break view reshape
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    cast Cast reinterpret infinity min_value max_value if_then_else Select And Or Not
    ceildiv floordiv floormod truncdiv truncmod min max Min Max abs clamp
    exp exp2 log log2 sqrt rsqrt pow sin cos tanh sigmoid erf floor ceil round trunc
    shift_left shift_right bitwise_and bitwise_or bitwise_xor bitwise_not
""".split()  # noqa: SIM905
"""Names that mean the same in both TileLangs."""
_REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min")
_NOT_MODELLED = """
    shmem_put_nbi shmem_get_nbi shmem_ub_put_nbi shmem_ub_get_nbi init_flag clear_flag annotate_padding
""".split()  # noqa: SIM905
_TILE_NOT_MODELLED = """
    bilinear_interpolation brcb init_sort_buf fill_experiment sum_experiment reduce_sum_mask_experiment
    gathermask_experiment datacachecleanandinvalid_experiment
""".split()  # noqa: SIM905


def language_module() -> ModuleType:
    """The adapter's `tilelang.language`."""
    tile = {**_refusals("T.tile", _TILE_NOT_MODELLED), **TILE_FUNCTIONS, "atomic_add": language.atomic_add}
    inherited = [name for name in dir(mainline) if not name.startswith("_") and callable(getattr(mainline, name))]
    members = {
        **_refusals("T", [*inherited, *_NOT_MODELLED]),
        **{name: getattr(mainline, name, None) or getattr(tir, name) for name in _SHARED},
        **{name: getattr(language, name) for name in language.__all__},
        "_imitates": RELEASE,
        "prim_func": tracing.prim_func,
        "macro": tracing.macro,
        "tile": _module("tilelang.language.tile", tile),
        # Mainline's own code still imports its submodules.
        "__path__": mainline.__path__,
    }
    return _module("tilelang.language", members)


def modelled() -> list[str]:
    return [f"T.{name}" for name in (*_SHARED, *language.__all__, *(f"tile.{each}" for each in TILE_FUNCTIONS))]


def activate() -> None:
    dialect = language_module()
    layouts = dict.fromkeys(("make_zn_layout", "make_nz_layout", "make_col_major_layout"), lambda buffer: buffer)
    for module in (
        dialect,
        dialect.tile,
        _module("tilelang.language.reduce_ascend", {name: getattr(language, name) for name in _REDUCTIONS}),
        _module("tilelang.intrinsics", layouts),
        _module("tilelang.utils.target", {"determine_platform": _determine_platform}),
        _module("tilelang.carver.arch.ascend", _refusals("tilelang.carver", ["Ascend"])),
    ):
        patching.provide({module.__name__: module})
        parent, _, child = module.__name__.rpartition(".")
        if parent in sys.modules:
            patching.add(sys.modules[parent], child, module)

    for name, member in {"jit": host.jit, "compile": host.compile, "autotune": autotuner.autotune}.items():
        patching.replace(tilelang, name, member)
    for owner in (tilelang, tilelang.transform):
        patching.replace(owner, "PassConfigKey", host.PassConfigKey)
    for owner in (tilelang, tilelang.engine):
        patching.replace(owner, "lower", _refusal("tilelang.lower, which needs the adapter's compiler"))
    patching.wrap(sys.modules["tilelang.language.eager.utils"], "get_compiled_object", nesting.compile_flattened)
    patching.add(tilelang.cache, "clear_cache", patching.answering(None))
    patching.add(tvm, "TVMError", getattr(tvm, "TVMError", RuntimeError))
    patching.add(tvm, "tir", tvm.tirx)
    patching.provide({"tvm.tir": tvm.tirx})


def _module(name: str, members: Mapping[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _determine_platform(platform: str = "auto") -> str:
    return "A2" if platform == "auto" else platform


def _refusals(prefix: str, names: list[str]) -> dict[str, Callable[..., NoReturn]]:
    return {name: _refusal(f"{prefix}.{name}") for name in names}


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        caller = sys._getframe(1)
        diagnostics.fail(unsupported(what, SourceLocation(caller.f_code.co_filename, caller.f_lineno)))

    return refuse
