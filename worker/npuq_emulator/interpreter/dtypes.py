"""TIR's element types in numpy, conversions between them, and the NaN tags that trace uninitialised memory.

Integer scalars are Python ints. A vector type such as `float32x64` is an array with one more axis, the last.
"""

import re
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

from npuq_base import poison
from npuq_emulator.interpreter.faults import Unsupported

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

FLOAT32 = np.dtype("float32")
FLOAT16 = np.dtype("float16")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BYTE = np.dtype("uint8")
FLOAT4 = np.dtype(ml_dtypes.float4_e2m1fn)
"""Memory and registers hold two in each byte, the first in its lower half. As a value, each has a byte to itself."""
FLOAT4_PAIR = "float4_e2m1fn_x2"

_ALIASES = {"float8_e4m3": "float8_e4m3fn", "uint1": "bool", FLOAT4_PAIR: "uint8"}
_TAG_SHIFTS = {BFLOAT16: 0, FLOAT16: 3, FLOAT32: 16}
_TORCH_IS_FASTER_FROM = 2048


@cache
def split(name: str) -> tuple[str, int]:
    """The element type and the lanes."""
    if name == f"{FLOAT4}x2":
        return FLOAT4_PAIR, 1
    match = re.fullmatch(r"(.+[^_])x(\d+)", name)
    return (match[1], int(match[2]) // (2 if match[1] == FLOAT4.name else 1)) if match else (name, 1)


@cache
def numpy(name: str) -> DType:
    element = _ALIASES.get(split(name)[0], split(name)[0])
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16|float8_\w+|float4_e2m1fn", element):
        raise Unsupported(f"the type {element}")
    return np.dtype(getattr(ml_dtypes, element, element))


def count_in(size: int, dtype: DType) -> int:
    """How many elements fit in so many bytes."""
    return size * 2 if dtype is FLOAT4 else size // dtype.itemsize


def unpacked(pairs: Array) -> Array:
    raw = bits(pairs)
    return np.asarray(np.stack([raw & 15, raw >> 4], -1).reshape(*raw.shape[:-1], -1).view(FLOAT4))


def packed(values: Array) -> Array:
    return np.asarray(bits(values)[..., ::2] | bits(values)[..., 1::2] << 4)


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_narrow_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


@cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype.kind == "b":
        return 0, 1
    if is_float(dtype):
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        return float(info.min), float(info.max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def scalar(value: Any, name: str) -> Any:
    """A Python number as a value of that type."""
    if name == "handle":
        return value
    dtype = numpy(name)
    if dtype.kind == "b":
        return bool(value)
    return cast(value, dtype)[()] if is_float(dtype) else wrap(int(value), dtype)


def wrap(value: int, dtype: DType) -> int:
    low, high = limits(dtype)
    return value if low <= value <= high else int((value - low) % (high - low + 1) + low)


def bits(values: Any) -> Array:
    array = np.asarray(values)
    return array.view(f"u{array.itemsize}")


def cast(values: Any, dtype: DType) -> Array:
    """Convert as C does, except that 8-bit floats saturate, as the hardware's do. NaN tags survive."""
    array = np.asarray(values)
    if array.dtype == dtype:
        return array
    array = np.asarray(widen(array))
    if not is_narrow_float(dtype):
        return array.astype(dtype, copy=False)
    array = array.astype(FLOAT32, copy=False)
    if dtype.itemsize == 1:
        return np.asarray(np.clip(array, *limits(dtype))).astype(dtype)
    result = _convert(array, dtype)
    if (nan := np.isnan(array)).any():
        bits(result)[nan] = tagged(dtype, tags(array[nan]))
    return result


def widen(values: Any) -> Any:
    """Floats of under 32 bits as float32, in which all their arithmetic is done; anything else as it is."""
    if not isinstance(values, np.ndarray | np.generic) or not is_narrow_float(values.dtype):
        return values
    return _convert(np.asarray(values), FLOAT32)


def _convert(array: Array, dtype: DType) -> Array:
    if (
        array.size < _TORCH_IS_FASTER_FROM
        or array.dtype is FLOAT4
        or not array.flags.writeable
        or min(array.strides) < 0
    ):
        return array.astype(dtype)
    converted = np.empty_like(array, dtype)
    to_torch(converted).copy_(to_torch(array))
    return converted


def to_torch(array: Array) -> torch.Tensor:
    """The same memory."""
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(_torch_dtype(array.dtype))


def from_torch(tensor: torch.Tensor) -> Array:
    """The same memory."""
    dtype, carrier = _numpy_dtype(tensor.dtype)
    return tensor.view(carrier).numpy().view(dtype)


@cache
def _torch_dtype(dtype: DType) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype.name)
    return result


@cache
def _numpy_dtype(dtype: torch.dtype) -> tuple[DType, torch.dtype]:
    return numpy(str(dtype).removeprefix("torch.")), getattr(torch, f"int{dtype.itemsize * 8}")


def has_tags(dtype: DType) -> bool:
    return dtype in _TAG_SHIFTS


def tags(values: Array) -> Array:
    """The tag of each NaN; 0 for other values, and for the NaN that arithmetic makes."""
    quiet = tagged(values.dtype, 0)
    tag = (bits(values) >> _TAG_SHIFTS[values.dtype]) & 0x3F
    return np.where(bits(values) & quiet == quiet, tag, 0)


def tagged(dtype: DType, tag: Any) -> Any:
    """The bits of a NaN with that tag."""
    return _untagged(dtype) | tag << _TAG_SHIFTS[dtype]


@cache
def _untagged(dtype: DType) -> int:
    return poison.pattern(dtype.name, dtype.itemsize) ^ poison.TAG << _TAG_SHIFTS[dtype]
