"""Writing to a paged cache of keys and values, and reading it back."""

from typing import Any

import torch

from npuq_emulator.device.operators.arguments import numbers, require_plain


def npu_scatter_nd_update_(target: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    return target.index_put_(indices.long().unbind(-1), updates)


def npu_scatter_pa_kv_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    slot_mapping: torch.Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
    **others: Any,
) -> None:
    """A negative slot is padding. `PA_NZ` stores a page as columns, each a few features wide."""
    require_plain(
        "npu_scatter_pa_kv_cache", key=key.dim() != 3, cache_mode=cache_mode not in (None, "Norm", "PA_NZ"), **others
    )
    kept = [token for token, slot in enumerate(numbers(slot_mapping)) if slot >= 0]
    slots = slot_mapping[kept].long()
    for tokens, cache in ((key, key_cache), (value, value_cache)):
        pages = cache.transpose(1, 2) if cache_mode == "PA_NZ" else cache
        pages[slots // pages.shape[1], slots % pages.shape[1]] = tokens[kept].reshape(-1, *pages.shape[2:])


def npu_gather_pa_kv_cache(
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    block_tables: torch.Tensor,
    seq_lens: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    seq_offset: torch.Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """The sequences, one after another. Each starts at the page that holds its offset."""
    require_plain("npu_gather_pa_kv_cache", key_cache=key.shape[1:] != key_cache.shape[2:])
    lengths, size = numbers(seq_lens.diff() if is_seq_lens_cumsum else seq_lens), key_cache.shape[1]
    starts = [0] * len(lengths) if seq_offset is None else numbers(seq_offset // size)
    rows = [row[start:][: -(-n // size)].long() for row, start, n in zip(block_tables, starts, lengths, strict=False)]
    for target, cache in ((key, key_cache), (value, value_cache)):
        tokens = torch.cat([cache[row].flatten(0, 1)[:n] for row, n in zip(rows, lengths, strict=True)])
        target[: len(tokens)] = tokens[: len(target)]
