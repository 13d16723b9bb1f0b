"""Attention, in each layout that serving and training use."""

from collections.abc import Sequence
from typing import Any

import torch

from npuq_emulator.device.operators.arguments import numbers, require_plain, spans

_EVERY_TOKEN = 2**31 - 1
_SCORES_AT_ONCE = 1 << 22
_LAYOUTS = ("BNSD", "BSND", "BSH", "TND")
_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL = 2, 3


def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    padding_mask: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _EVERY_TOKEN,
    next_tockens: int = _EVERY_TOKEN,
    inner_precise: int = 0,
    *,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    **others: Any,
) -> tuple[Any, ...]:
    """Only the first result, which is the attention. The others serve its gradient."""
    name, layout = "npu_fusion_attention", input_layout
    require_plain(name, pse=pse, padding_mask=padding_mask, keep_prob=keep_prob != 1, **others)
    _require_modelled(name, layout, atten_mask, sparse_mode, min(pre_tockens, next_tockens))
    require_plain(name, actual_seq_qlen=(actual_seq_qlen is None) == (layout == "TND"))
    queries = _sequences(query, layout, head_num, actual_seq_qlen)
    shared_heads = head_num * key.shape[-1] // query.shape[-1]
    keys, values = (_sequences(each, layout, shared_heads, actual_seq_kvlen) for each in (key, value))
    results, _ = _attend(queries, keys, values, scale, atten_mask, sparse_mode)
    return _joined(results, layout).to(query.dtype), *[None] * 6


def npu_fused_infer_attention_score(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    atten_mask: torch.Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    block_table: torch.Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _EVERY_TOKEN,
    next_tokens: int = _EVERY_TOKEN,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
    **others: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    name, layout, shared_heads = "npu_fused_infer_attention_score", input_layout, num_key_value_heads or num_heads
    require_plain(name, key=key.dtype != query.dtype or key.dim() > 4, **others)
    _require_modelled(name, layout, atten_mask, sparse_mode, min(pre_tokens, next_tokens))
    require_plain(name, sparse_mode=sparse_mode and atten_mask is None)
    queries = _sequences(query, layout, num_heads, actual_seq_lengths)
    if layout != "TND" and actual_seq_lengths is not None:
        require_plain(name, actual_seq_lengths=set(numbers(actual_seq_lengths)) != {queries[0].shape[1]})
    if block_table is None:
        keys, values = (_sequences(each, layout, shared_heads, actual_seq_lengths_kv) for each in (key, value))
    else:
        keys, values = (_pages(each, block_table, shared_heads) for each in (key, value))
    if actual_seq_lengths_kv is not None and (block_table is not None or layout != "TND"):
        lengths = numbers(actual_seq_lengths_kv) * (len(keys) if len(actual_seq_lengths_kv) == 1 else 1)
        keys, values = ([each[:, :n] for each, n in zip(side, lengths, strict=False)] for side in (keys, values))
    results, sums = _attend(queries, keys, values, scale, atten_mask, sparse_mode)
    log_sums = _joined(sums, "TND" if layout == "TND" else "BNSD") if softmax_lse_flag else query.new_zeros(1).float()
    return _joined(results, layout).to(query.dtype), log_sums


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
    require_plain(name, layout=not is_paged, sparse_mode=sparse_mode, sparse_block_size=sparse_block_size - 1, **others)
    if query_rope is not None and key_rope is not None:
        query, key = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1)
    tokens = torch.arange(len(query), device=query.device)
    sequence, listed = torch.bucketize(tokens, actual_seq_lengths_query, right=True), sparse_indices[:, 0].long()
    is_valid = (listed >= 0) & (listed < actual_seq_lengths_kv[sequence, None])
    positions = listed * is_valid
    cached = block_table[sequence].long().gather(1, positions // key.shape[1]), positions % key.shape[1], 0
    scores = (query.float() @ key[cached].float().mT * scale_value).masked_fill(~is_valid[:, None], -torch.inf)
    return (scores.softmax(-1) @ value[cached].float()).to(query.dtype), None, None


def _require_modelled(name: str, layout: str, mask: torch.Tensor | None, sparse_mode: int, band: int) -> None:
    require_plain(name, input_layout=layout not in _LAYOUTS, sparse_mode=sparse_mode > _BOTTOM_RIGHT_CAUSAL)
    if mask is not None:
        require_plain(name, band=not sparse_mode and band < max(mask.shape))
        require_plain(name, atten_mask=layout == "TND" and sparse_mode < _TOP_LEFT_CAUSAL)


def _sequences(x: torch.Tensor, layout: str, heads: int, ends: Sequence[int] | None) -> list[torch.Tensor]:
    """Each has the axes heads, tokens and features."""
    x = x.unflatten(-1, (heads, -1)) if layout == "BSH" else x
    parts = [x[span] for span in spans([len(x)] if ends is None else ends)] if layout == "TND" else x.unbind()
    return [each if layout == "BNSD" else each.transpose(0, 1) for each in parts]


def _pages(cache: torch.Tensor, table: torch.Tensor, heads: int) -> list[torch.Tensor]:
    cache = cache.unflatten(-1, (heads, -1)) if cache.dim() == 3 else cache.transpose(1, 2)
    # Past its sequence's end, a row of the table may hold anything.
    return [cache[row.long().clamp(0, len(cache) - 1)].flatten(0, 1).transpose(0, 1) for row in table]


def _joined(sequences: list[torch.Tensor], layout: str) -> torch.Tensor:
    parts = sequences if layout == "BNSD" else [each.transpose(0, 1) for each in sequences]
    whole = torch.cat(parts) if layout == "TND" else torch.stack(parts)
    return whole.flatten(2) if layout == "BSH" else whole


def _attend(
    queries: list[torch.Tensor],
    keys: list[torch.Tensor],
    values: list[torch.Tensor],
    scale: float,
    mask: torch.Tensor | None,
    sparse_mode: int,
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The results, and the logarithms of the softmax's sums. The mask says what is left out."""
    results, sums = [], []
    for number, (q, k, v) in enumerate(zip(queries, keys, values, strict=False)):
        k, v = (each.float().repeat_interleave(len(q) // len(each), 0) for each in (k, v))
        heads, rows, columns = *q.shape[:2], k.shape[1]
        hidden = None
        if mask is not None and sparse_mode >= _TOP_LEFT_CAUSAL:
            diagonal = 1 + (columns - rows) * (sparse_mode == _BOTTOM_RIGHT_CAUSAL)
            hidden = q.new_ones(rows, columns, dtype=torch.bool).triu(diagonal)
        elif mask is not None:
            by_sequence = mask[:, None] if mask.dim() == 2 and rows == 1 and len(mask) == len(queries) else mask
            hidden = (by_sequence[number % len(mask)] if by_sequence.dim() > 2 else mask)[..., :rows, :columns].bool()
        # A card never holds all the scores, so a job cannot be expected to have room for them.
        step, parts = max(_SCORES_AT_ONCE // max(heads * columns, 1), 1), []
        for first in range(0, max(rows, 1), step):
            scores = q[:, first : first + step].float() @ k.mT * scale
            if hidden is not None:
                scores = scores.masked_fill(hidden.expand(heads, rows, columns)[:, first : first + step], -torch.inf)
            parts.append((scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)))
        results.append(torch.cat([result for result, _ in parts], 1))
        sums.append(torch.cat([total for _, total in parts], 1))
    return results, sums
