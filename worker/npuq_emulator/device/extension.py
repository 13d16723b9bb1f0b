"""A stand-in for the `torch_npu` package."""

import importlib.machinery
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from npuq_base import diagnostics, patching
from npuq_base.findings import Code, Finding
from npuq_emulator.device import runtime


def npu_rms_norm(x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> tuple[torch.Tensor, torch.Tensor]:
    rstd = torch.rsqrt(x.float().square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x.float() * rstd * gamma.float()).to(x.dtype), rstd


def npu_swiglu(x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, value = x.float().chunk(2, dim)
    return (torch.nn.functional.silu(gate) * value).to(x.dtype)


def npu_swiglu_backward(grad: torch.Tensor, x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, value = x.float().chunk(2, dim)
    of_gate = torch.ops.aten.silu_backward(grad.float() * value, gate)
    return torch.cat([of_gate, grad.float() * torch.nn.functional.silu(gate)], dim).to(x.dtype)


def npu_gelu_backward(grad: torch.Tensor, x: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    result: torch.Tensor = torch.ops.aten.gelu_backward(grad, x, approximate=approximate)
    return result


def npu_moe_token_permute(
    tokens: torch.Tensor, indices: torch.Tensor, num_out_tokens: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """A copy of each token for each of its experts, in the experts' order; and where each copy went."""
    order = indices.flatten().argsort(stable=True)
    sources = order[: num_out_tokens or None] // (indices.numel() // len(tokens))
    return tokens.float().index_select(0, sources).to(tokens.dtype), order.argsort().int()


def npu_moe_token_unpermute(
    permuted_tokens: torch.Tensor, sorted_indices: torch.Tensor, probs: torch.Tensor | None = None
) -> torch.Tensor:
    copies = permuted_tokens.float().index_select(0, sorted_indices)
    if probs is not None:
        copies = (copies.unflatten(0, probs.shape) * probs.float().unsqueeze(-1)).sum(1)
    return copies.to(permuted_tokens.dtype)


_OPERATORS = {name: function for name, function in globals().items() if name.startswith("npu_")}


class _Lacking:
    """Something of `torch_npu` that the emulator lacks. It may be imported and named, but not called."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Lacking":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Lacking(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        diagnostics.fail(
            Finding(Code.UNSUPPORTED, f"The emulator does not model `{self._name}`.", verdict="unsupported")
        )


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    lacking: Callable[[str], Any] = _Lacking(name).__getattr__
    vars(module).update(members, __path__=[], __getattr__=lacking)
    return module


def install() -> None:
    vars(runtime)["__getattr__"] = _Lacking("torch.npu").__getattr__
    parts = {"npu": runtime, "profiler": _module("torch_npu.profiler"), "contrib": _module("torch_npu.contrib")}
    patching.add(torch.ops, "npu", _module("torch.ops.npu", **_OPERATORS))
    package = _module("torch_npu", __version__=torch.__version__.partition("+")[0], **parts, **_OPERATORS)
    patching.provide({"torch_npu": package} | {f"torch_npu.{name}": part for name, part in parts.items()})
