"""The values of a group of programs, which run as one.

A value is an array whose first axis is the program. Any axis along which it does not vary may have a length of 1.
Floats of under 32 bits are held as float32, and rounded after each operation. Integers are held as signed ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.triton.ttir import Operation, Type

if TYPE_CHECKING:
    from npuq_emulator.triton.memory import Allocation

Value = Any
"""An array, a `Pointer`, or for a block pointer a tuple of its base, shape, strides and offsets."""
Handler = Callable[..., Any]
OPERATIONS: dict[str, Handler] = {}
"""Each is given the group, the operation and its operands."""


def operation(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPERATIONS.update(dict.fromkeys(names, handler))
        return handler

    return register


@dataclass(frozen=True)
class Pointer:
    allocation: "Allocation | None"
    offsets: Array
    """In elements. With no allocation, as when it was made from an integer, they are addresses."""
    itemsize: int

    @property
    def addresses(self) -> Array:
        return self.allocation.address + self.offsets * self.itemsize if self.allocation else self.offsets

    def __add__(self, elements: Array) -> "Pointer":
        step = elements if self.allocation else elements.astype(np.int64) * self.itemsize
        return Pointer(self.allocation, self.offsets + step, self.itemsize)


def as_numbers(value: Pointer | Array) -> Array:
    return value.addresses if isinstance(value, Pointer) else value


def mapped(function: Callable[..., Array], *values: Value) -> Value:
    """Moves elements about, whatever they are."""
    first = values[0]
    if isinstance(first, tuple):
        return tuple(mapped(function, *parts) for parts in zip(*values, strict=True))
    if not isinstance(first, Pointer):
        return function(*values)
    if all(each.allocation is first.allocation for each in values):
        return Pointer(first.allocation, function(*(each.offsets for each in values)), first.itemsize)
    return Pointer(None, function(*(each.addresses for each in values)), first.itemsize)


def picked(value: Value, programs: Array) -> Value:
    return mapped(lambda array: array[programs] if len(array) > 1 else array, value)


def merged(parts: Sequence[tuple[Array, Value]], count: int) -> Value:
    """Each part has the value of some of the programs."""

    def merge(*arrays: Array) -> Array:
        result = np.empty((count, *np.broadcast_shapes(*(each.shape[1:] for each in arrays))), arrays[0].dtype)
        for (programs, _), array in zip(parts, arrays, strict=True):
            result[programs] = array
        return result

    return mapped(merge, *(value for _, value in parts))


def whole(array: Array, shape: Sequence[int], programs: int = 0) -> Array:
    return np.broadcast_to(array, (programs or len(array), *shape))


def whole_operands(op: Operation, *arrays: Array) -> list[Array]:
    programs = max(map(len, arrays))
    return [whole(array, each.shape, programs) for array, each in zip(arrays, op.operand_types, strict=False)]


def held_as(values: Array, type_: Type) -> Array:
    return np.asarray(dtypes.widen(dtypes.cast(values, dtypes.numpy(type_.element))))


def unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
