"""The adapter's `tilelang.jit` and `tilelang.compile`, and their options."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any

from tilelang.jit.kernel import JITKernel
from tvm import tirx

from npuq_emulator.a2.tracing import DIALECT_ATTRIBUTE

RELEASE = "tilelang-ascend at commit 95acbd7"

Indices = Sequence[int] | int | None


class PassConfigKey(str, Enum):
    TL_ASCEND_AUTO_SYNC = "tl.ascend_auto_sync"
    TL_ASCEND_MEMORY_PLANNING = "tl.ascend_memory_planning"
    TL_ASCEND_AUTO_CV_COMBINE = "tl.ascend_auto_cv_combine"
    TL_ASCEND_AUTO_CV_SYNC = "tl.ascend_auto_cross_core_sync"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    # The rest do not change what a kernel computes.
    TL_ASCEND_AUTO_SYNC_VS = "tl.ascend_auto_sync_vs"
    TL_SIMPLIFY = "tl.Simplify"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_DISABLE_CSE = "tir.disable_cse_tir"
    TIR_SIMPLIFY = "tir.Simplify"
    TIR_DISABLE_STORAGE_REWRITE = "tir.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TIR_USE_ASYNC_COPY = "tir.use_async_copy"
    TIR_ENABLE_DEBUG = "tir.enable_debug"
    TIR_MERGE_STATIC_SMEM = "tir.merge_static_smem"
    TIR_ADD_LOWER_PASS = "tir.add_lower_pass"
    TIR_NOALIAS = "tir.noalias"


@dataclass(frozen=True)
class Settings:
    """What the adapter's compiler is told about a kernel. It travels in the function's attributes."""

    workspaces: tuple[int, ...]
    is_pto: bool
    synchronises_pipes: bool
    assigns_cores: bool
    synchronises_cores: bool
    plans_memory: bool
    guards_global: bool

    def attached_to(self, func: Any) -> Any:
        return func.with_attr(DIALECT_ATTRIBUTE, vars(self))

    @classmethod
    def of(cls, func: Any) -> "Settings":
        stored = dict(func.attrs[DIALECT_ATTRIBUTE])
        workspaces = tuple(int(index) for index in stored.pop("workspaces"))
        return cls(workspaces, **{str(name): bool(value) for name, value in stored.items()})


def compile(
    func: Any = None,
    out_idx: Indices = None,
    workspace_idx: Indices = None,
    execution_backend: str = "cython",
    target: Any = "auto",
    target_host: Any = None,
    platform: str = "auto",
    verbose: bool = False,
    pass_configs: Mapping[str, Any] | None = None,
) -> Any:
    if not isinstance(func, tirx.PrimFunc):
        raise TypeError(f"Expected a function decorated with T.prim_func, got {type(func).__name__}")
    if target not in ("auto", "ascendc", "pto"):
        raise ValueError(f'The adapter\'s targets are "ascendc" and "pto"; got {target!r}')
    enabled = {key for key, value in (pass_configs or {}).items() if value}
    assigns_cores = PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE in enabled
    settings = Settings(
        workspaces=tuple(_positions(workspace_idx, func, "workspace_idx")),
        is_pto=target == "pto",
        synchronises_pipes=PassConfigKey.TL_ASCEND_AUTO_SYNC in enabled,
        assigns_cores=assigns_cores,
        synchronises_cores=assigns_cores and PassConfigKey.TL_ASCEND_AUTO_CV_SYNC in enabled,
        plans_memory=PassConfigKey.TL_ASCEND_MEMORY_PLANNING in enabled,
        guards_global=PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS not in enabled,
    )
    return JITKernel(settings.attached_to(func), _positions(out_idx, func, "out_idx"), target="ascend")


def _positions(indices: Indices, func: Any, option: str) -> list[int]:
    count = len(func.params)
    listed = [indices] if isinstance(indices, int) else list(indices or ())
    if any(not -count <= index < count for index in listed):
        raise ValueError(f"{option}={indices} is out of range for a kernel with {count} parameters")
    return [index % count for index in listed]


def jit(func: Callable[..., Any] | None = None, *, debug_root_path: str | None = None, **options: Any) -> Any:
    bound = inspect.signature(compile).bind(**options)
    bound.apply_defaults()
    if func is None:
        return functools.partial(jit, **options)
    kernels: dict[Any, Any] = {}

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        key = (args, tuple(sorted(kwargs.items())))
        if key not in kernels:
            kernels[key] = compile(func(*args, **kwargs), **options)
        return kernels[key]

    # Kernels read their own target from here.
    wrapper.__jit_impl__ = SimpleNamespace(**bound.arguments)  # type: ignore[attr-defined]
    return wrapper
