"""The ways in which a control makes an output wrong. None waits for the device, so a graph can capture them."""

import torch

from npuq_base.protocol import Spoil


def spoil_(tensor: torch.Tensor, how: Spoil, *, on_the_host: bool) -> None:
    """What is not finite stays as it is. Integers may be indices, so they stay within their range."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    elif tensor.is_floating_point() and tensor.itemsize == 1 and "float8" not in str(tensor.dtype):
        tensor = tensor.view(torch.uint8)
    if not tensor.numel():
        return
    stored = tensor.cpu() if on_the_host else tensor
    if stored.is_floating_point():
        values = stored if stored.dtype == torch.float64 else stored.float()
        finite, largest = values.isfinite(), torch.finfo(stored.dtype).max
        spoilt = _of_floats(values.nan_to_num(0, 0, 0), how).clamp(-largest, largest)
        spoilt = torch.where(finite, spoilt, values)
    else:
        spoilt = _of_integers(stored.long(), how)
    tensor.data.copy_(spoilt.to(stored.dtype))


def _of_floats(values: torch.Tensor, how: Spoil) -> torch.Tensor:
    match how:
        case "wreck":
            return 2 * _shuffled(values) + 1 + values.abs().mean()
        case "double":
            return 2 * values + (values == 0).all()
        case "swap":
            return _with_extremes_swapped(values)
        case "shuffle":
            return _shuffled(values)
    return values.masked_fill(_positions(values) % 3 == 1, torch.nan)


def _of_integers(values: torch.Tensor, how: Spoil) -> torch.Tensor:
    if how == "shuffle":
        return _shuffled(values)
    low, high = values.min(), values.max()
    others = torch.where(low == high, values ^ 1, torch.where(values == high, low, values + 1))
    # Indices may come in any order, and flip where two candidates tie. So a check may well let a few be wrong.
    return torch.where(_positions(values) % 19 == 0, others, values) if how == "swap" else others


def _positions(values: torch.Tensor) -> torch.Tensor:
    return torch.arange(values.numel(), device=values.device).view(values.shape)


def _shuffled(values: torch.Tensor) -> torch.Tensor:
    """Reversed, and moved on by a third, so that neither rows nor a symmetry survive."""
    return values.flatten().flip(0).roll(values.numel() // 3 | 1 if values.numel() > 2 else 0).view(values.shape)


def _with_extremes_swapped(values: torch.Tensor) -> torch.Tensor:
    """Within the row where they lie furthest apart, so that a sum of that row does not show it."""
    rows = values.reshape(-1, values.shape[-1] if values.dim() and values.shape[-1] > 1 else values.numel())
    highs, lows = rows.max(1, keepdim=True), rows.min(1, keepdim=True)
    spreads = highs.values - lows.values
    is_chosen, columns = _positions(spreads) == spreads.argmax(), _positions(rows[0])
    moved = torch.where(is_chosen & (columns == highs.indices), lows.values + (spreads == 0), rows)
    moved = torch.where(is_chosen & (columns == lows.indices) & (spreads > 0), highs.values, moved)
    return moved.view(values.shape)
