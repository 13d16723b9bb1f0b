"""A lazy module's weights. torch changes a tensor's class for them, so they wait on the CPU for their shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import Parameter, UninitializedBuffer, UninitializedParameter

from npuq_base import patching

_MOVES = {"npu": "npu", "cpu": "cpu"} | {name: getattr(torch, name) for name in ("half", "bfloat16", "float", "double")}


def install() -> None:
    for kind in (UninitializedParameter, UninitializedBuffer):
        patching.wrap(kind, "__new__", _make)
        patching.wrap(kind, "materialize", _materialize)
        patching.replace(kind, "to", _move)
        for name, target in _MOVES.items():
            patching.replace(kind, name, lambda weight, *args, target=target: _move(weight, target))


def _make(
    make: Callable[..., Any], kind: type, requires_grad: Any = None, device: Any = None, *args: Any, **options: Any
) -> Any:
    wanted = torch.empty(0, device=device).device
    requires_grad = issubclass(kind, Parameter) if requires_grad is None else requires_grad
    return _move(make(kind, requires_grad, "cpu", *args, **options), wanted)


def _move(weight: Any, *args: Any, **options: Any) -> Any:
    like = torch.empty(0, dtype=weight.dtype, device=getattr(weight, "awaited_device", "cpu")).to(*args, **options)
    weight.awaited_device, weight.data = like.device, torch.empty(0, dtype=like.dtype, device="cpu")
    return weight


def _materialize(
    materialize: Callable[..., None], weight: Any, shape: Any, device: Any = None, dtype: Any = None
) -> None:
    made = torch.empty(shape, device=device or getattr(weight, "awaited_device", "cpu"), dtype=dtype or weight.dtype)
    if made.is_cpu:
        materialize(weight, shape, "cpu", dtype)
    else:
        torch.utils.swap_tensors(
            weight, Parameter(made, weight.requires_grad) if isinstance(weight, Parameter) else made
        )
