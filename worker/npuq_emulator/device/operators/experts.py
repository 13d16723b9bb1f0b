"""A mixture of experts: routing the tokens, and each expert's product."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from npuq_emulator.device.operators.arguments import numbers, require_plain, spans
from npuq_emulator.device.operators.quantised import cast, product

_Tensors = Sequence[torch.Tensor]


def npu_moe_gating_top_k_softmax(
    x: torch.Tensor, finished: torch.Tensor | None = None, k: int = 1
) -> tuple[torch.Tensor, ...]:
    """The weights, their experts, and the row of each among the tokens' copies. Of equals, the first expert wins."""
    weights, experts = (each[..., :k] for each in x.float().softmax(-1).sort(dim=-1, descending=True, stable=True))
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    rows = torch.arange(experts.numel(), device=x.device).view(k, -1).T.reshape(experts.shape)
    return weights.to(x.dtype), experts.int(), rows.int()


def npu_moe_token_permute(
    tokens: torch.Tensor, indices: torch.Tensor, num_out_tokens: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """A copy of each token for each of its experts, in the experts' order; and where each copy went."""
    order = indices.flatten().argsort(stable=True)
    sources = order[: num_out_tokens or None] // (indices.numel() // len(tokens))
    return tokens.float().index_select(0, sources).to(tokens.dtype), order.argsort().int()


def npu_moe_token_unpermute(
    permuted_tokens: torch.Tensor,
    sorted_indices: torch.Tensor,
    probs: torch.Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> torch.Tensor:
    """`restore_shape` counts only in the padded mode."""
    require_plain("npu_moe_token_unpermute", padded_mode=padded_mode)
    copies = permuted_tokens.float().index_select(0, sorted_indices)
    if probs is not None:
        copies = (copies.unflatten(0, probs.shape) * probs.float().unsqueeze(-1)).sum(1)
    return copies.to(permuted_tokens.dtype)


def npu_grouped_matmul(
    x: _Tensors,
    weight: _Tensors,
    *,
    bias: _Tensors | None = None,
    scale: _Tensors | None = None,
    per_token_scale: _Tensors | None = None,
    group_list: torch.Tensor | Sequence[int] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    output_dtype: torch.dtype | None = None,
    tuning_config: Sequence[int] | None = None,
    **others: Any,
) -> list[torch.Tensor]:
    """The groups come as a list of tensors, or stacked in one. Rows past the last group are left unwritten."""
    name, is_stacked = "npu_grouped_matmul", weight[0].dim() == 3
    require_plain(name, group_type=group_type not in (None, -1, 0), group_list_type=group_list_type > 1, **others)
    require_plain(name, x=x[0].dtype not in (torch.float32, torch.float16, torch.bfloat16, torch.int8))
    count = len(weight[0] if is_stacked else weight)
    weights, biases, scales = (
        (each[0] if is_stacked else each) if each else [None] * count for each in (weight, bias, scale)
    )
    inputs = list(x)
    row_scales: list[Any] = list(per_token_scale) if per_token_scale else [None] * count
    if len(x) == 1 and group_list is not None:
        rows = spans(list(accumulate(numbers(group_list))) if group_list_type else group_list)
        inputs = [x[0][each] for each in rows]
        row_scales = [per_token_scale[0][each] if per_token_scale else None for each in rows]
    groups: Any = zip(inputs, weights, biases, scales, row_scales, strict=False)
    results = [cast(product(name, *group), output_dtype or x[0].dtype) for group in groups]
    if split_item < 2:
        return results
    return [torch.cat([*results, results[0].new_empty(sum(map(len, x)) - sum(map(len, results)), results[0].shape[1])])]
