"""A recognisable filling for memory that nothing has written yet. Works on tensors of any device."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

TAG = 0x2D
"""The six mantissa bits after a NaN's quiet bit: all that bfloat16 has, so every wider float keeps them too."""

_FLOATS = {
    "bfloat16": 0x7FC0 | TAG,
    "float16": 0x7E00 | TAG << 3,
    "float32": 0x7FC00000 | TAG << 16,
    "float64": 0x7FF8000000000000 | TAG << 45,
    "float8_e4m3fn": 0xFF,
    "float8_e5m2": 0xFD,
    "float8_e8m0fnu": 0xFF,
}


def pattern(dtype: str, itemsize: int) -> int:
    """The poison of one element, as a signed integer of its width."""
    bits = _FLOATS.get(dtype, int.from_bytes(b"\xa5" * itemsize, "little"))
    return int.from_bytes(bits.to_bytes(itemsize, "little"), "little", signed=True)


def is_conclusive(dtype: "torch.dtype") -> bool:
    """Whether one poisoned element shows that it was not written. A narrow integer may hold the pattern by chance."""
    return _name(dtype) in _FLOATS or dtype.itemsize >= 4 or _name(dtype) == "bool"


def poison_(tensor: "torch.Tensor") -> "torch.Tensor":
    """Fill the tensor in place: floats with a NaN that arithmetic never makes, the rest with 0xA5 bytes."""
    bits, filling = _as_integers(tensor)
    bits.fill_(filling)
    return tensor


def is_poisoned(tensor: "torch.Tensor") -> "torch.Tensor":
    """A mask of the elements that hold the poison."""
    bits, filling = _as_integers(tensor)
    mask = bits == filling
    return mask.any(-1) if tensor.is_complex() else mask


def _as_integers(tensor: "torch.Tensor") -> tuple["torch.Tensor", int]:
    import torch

    values = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    size = values.element_size()
    integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[size]
    return values.view(integer), pattern(_name(values.dtype), size)


def _name(dtype: "torch.dtype") -> str:
    return str(dtype).removeprefix("torch.")
