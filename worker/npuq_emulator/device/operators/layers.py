"""Norms, activations, rotary embeddings and losses."""

from typing import Any

import torch
from torch.nn import functional

from npuq_emulator.device.operators.arguments import require_plain


def npu_rms_norm(x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> tuple[torch.Tensor, torch.Tensor]:
    rstd = torch.rsqrt(x.float().square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x.float() * rstd * gamma.float()).to(x.dtype), rstd


def npu_gemma_rms_norm(
    x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    return npu_rms_norm(x, gamma.float() + 1, epsilon)


def npu_swiglu(x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, value = x.float().chunk(2, dim)
    return (functional.silu(gate) * value).to(x.dtype)


def npu_swiglu_backward(grad: torch.Tensor, x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, value = x.float().chunk(2, dim)
    of_gate = torch.ops.aten.silu_backward(grad.float() * value, gate)
    return torch.cat([of_gate, grad.float() * functional.silu(gate)], dim).to(x.dtype)


def npu_gelu_backward(grad: torch.Tensor, x: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    result: torch.Tensor = torch.ops.aten.gelu_backward(grad, x, approximate=approximate)
    return result


def npu_add_rms_norm(
    x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, ...]:
    normalised, rstd = npu_rms_norm(x1.float() + x2.float(), gamma, epsilon)
    return normalised.to(x1.dtype), rstd, x1 + x2


def npu_gelu(x: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    return functional.gelu(x, approximate=approximate)


def npu_format_cast(x: torch.Tensor, acl_format: Any) -> torch.Tensor:
    """A format changes how the device stores a tensor, and none of its values."""
    return x


npu_format_cast_ = npu_format_cast


def npu_rotary_mul(x: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half") -> torch.Tensor:
    """`r1` holds the cosines, and `r2` the sines."""
    require_plain("npu_rotary_mul", rotary_mode=rotary_mode not in ("half", "interleave"))
    shape, axis = ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
    first, second = x.float().unflatten(-1, shape).unbind(axis)
    return (x.float() * r1.float() + torch.stack([-second, first], axis).flatten(-2) * r2.float()).to(x.dtype)


def npu_apply_rotary_pos_emb(
    query: torch.Tensor,
    key: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[torch.Tensor, ...]:
    """In place. The tables broadcast over the heads, so the layout changes nothing."""
    require_plain("npu_apply_rotary_pos_emb", cos=cos.shape[-1] != query.shape[-1])
    return tuple(each.copy_(npu_rotary_mul(each, cos, sin, rotary_mode)) for each in (query, key))


def npu_cross_entropy_loss(
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    **z_loss: Any,
) -> tuple[torch.Tensor, ...]:
    """The loss and the log-probabilities. The last two results belong to the z-loss."""
    require_plain("npu_cross_entropy_loss", **z_loss)
    options: dict[str, Any] = {"reduction": reduction, "ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = functional.cross_entropy(x.float(), target.long(), weight, **options)
    return loss.reshape(-1).to(x.dtype), x.float().log_softmax(-1).to(x.dtype), x.new_empty(0), x.new_empty(0)
