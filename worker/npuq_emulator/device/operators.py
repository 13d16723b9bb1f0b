"""The operators of `torch_npu` that references use, in terms of torch's own."""

from typing import Any

import torch
from torch.nn import functional

from npuq_base import diagnostics
from npuq_base.findings import unsupported


def npu_rms_norm(x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> tuple[torch.Tensor, torch.Tensor]:
    rstd = torch.rsqrt(x.float().square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x.float() * rstd * gamma.float()).to(x.dtype), rstd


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


def npu_rotary_mul(x: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half") -> torch.Tensor:
    """`r1` holds the cosines, and `r2` the sines."""
    _require_plain("npu_rotary_mul", rotary_mode=rotary_mode not in ("half", "interleave"))
    shape, axis = ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
    first, second = x.float().unflatten(-1, shape).unbind(axis)
    return (x.float() * r1.float() + torch.stack([-second, first], axis).flatten(-2) * r2.float()).to(x.dtype)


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
    _require_plain("npu_cross_entropy_loss", **z_loss)
    options: dict[str, Any] = {"reduction": reduction, "ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = functional.cross_entropy(x.float(), target.long(), weight, **options)
    return loss.reshape(-1).to(x.dtype), x.float().log_softmax(-1).to(x.dtype), x.new_empty(0), x.new_empty(0)


def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2**31 - 1,
    next_tockens: int = 2**31 - 1,
    inner_precise: int = 0,
    **others: Any,
) -> tuple[Any, ...]:
    """Only the first result, which is the attention. The others serve its gradient. The mask says what is left out."""
    is_banded = atten_mask is not None and min(pre_tockens, next_tockens) < max(atten_mask.shape)
    _require_plain("npu_fusion_attention", keep_prob=keep_prob != 1, pre_tockens=is_banded, **others)
    _require_plain("npu_fusion_attention", input_layout=input_layout not in ("BNSD", "BSND", "BSH"))
    shape, operands = query.shape, [each.float() for each in (query, key, value)]
    if input_layout == "BSH":
        operands = [each.unflatten(-1, (-1, shape[-1] // head_num)) for each in operands]
    q, k, v = operands if input_layout == "BNSD" else (each.transpose(1, 2) for each in operands)
    k, v = (each.repeat_interleave(head_num // each.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * scale
    result = (scores if atten_mask is None else scores.masked_fill(atten_mask.bool(), -torch.inf)).softmax(-1) @ v
    result = result if input_layout == "BNSD" else result.transpose(1, 2).reshape(*shape[:-1], -1)
    return result.to(query.dtype), *[None] * 6


def npu_sparse_flash_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sparse_indices: torch.Tensor,
    scale_value: float,
    *,
    block_table: torch.Tensor,
    actual_seq_lengths_query: torch.Tensor,
    actual_seq_lengths_kv: torch.Tensor,
    query_rope: torch.Tensor | None = None,
    key_rope: torch.Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    attention_mode: int = 0,
    **others: Any,
) -> tuple[Any, ...]:
    """Each token attends to the positions that it lists, in a paged cache with one head."""
    name, is_paged = "npu_sparse_flash_attention", (layout_query, layout_kv) == ("TND", "PA_BSND")
    _require_plain(
        name, layout=not is_paged, sparse_mode=sparse_mode, sparse_block_size=sparse_block_size - 1, **others
    )
    if query_rope is not None and key_rope is not None:
        query, key = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1)
    tokens = torch.arange(len(query), device=query.device)
    sequence, listed = torch.bucketize(tokens, actual_seq_lengths_query, right=True), sparse_indices[:, 0].long()
    is_valid = (listed >= 0) & (listed < actual_seq_lengths_kv[sequence, None])
    positions = listed * is_valid
    cached = block_table[sequence].long().gather(1, positions // key.shape[1]), positions % key.shape[1], 0
    scores = (query.float() @ key[cached].float().mT * scale_value).masked_fill(~is_valid[:, None], -torch.inf)
    return (scores.softmax(-1) @ value[cached].float()).to(query.dtype), None, None


def _require_plain(operator: str, **options: Any) -> None:
    for name, value in options.items():
        if isinstance(value, torch.Tensor) or value:
            diagnostics.fail(unsupported(f"torch_npu.{operator} with this {name}"))
