"""Loop iterations side by side.

Each enclosing loop that runs as lanes is one array axis. The innermost loop is the first axis, so that the values of
outer loops broadcast as they are. Where a group of blocks runs at once, they are the outermost axis.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported


@dataclass(frozen=True, slots=True)
class Axis:
    kind: Literal["block", "thread", "parallel", "serial"]
    extent: int


class Diverges(Unsupported):
    """The blocks of a group disagree on a size, so a statement must run once for each of its values."""

    def __init__(self, values: Array) -> None:
        super().__init__("a size that differs by block")
        self.parts = (values == value for value in np.unique(values))


class Affine:
    """An integer that is linear in the lane indices. As an address it gives a strided view instead of a gather."""

    __slots__ = ("base", "terms")

    def __init__(self, base: int, terms: dict[int, tuple[int, int]]) -> None:
        self.base = base
        self.terms = terms
        """The stride and the extent of each axis, counted from the outermost."""

    def __add__(self, other: "int | Affine") -> "Affine":
        if isinstance(other, int):
            return Affine(self.base + other, self.terms)
        terms = dict(self.terms)
        for axis, (stride, extent) in other.terms.items():
            terms[axis] = (stride + terms.get(axis, (0,))[0], extent)
        return Affine(self.base + other.base, terms)

    def __mul__(self, factor: int) -> "Affine":
        terms = {axis: (stride * factor, extent) for axis, (stride, extent) in self.terms.items()}
        return Affine(self.base * factor, terms)

    def divided(self, divisor: int) -> "tuple[int | Affine, int | Affine] | None":
        """The quotient and the remainder, if each axis counts towards only one of them."""
        whole = {axis: (stride // divisor, n) for axis, (stride, n) in self.terms.items() if not stride % divisor}
        rest = {axis: term for axis, term in self.terms.items() if axis not in whole}
        quotient, remainder = divmod(self.base, divisor)
        low, high = bounds(Affine(remainder, rest))
        if low < 0 or high >= divisor:
            return None
        return Affine(quotient, whole) if whole else quotient, Affine(remainder, rest) if rest else remainder

    def geometry(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides."""
        axes = [self.terms.get(axis, (0, 1)) for axis in range(max(self.terms), -1, -1)]
        return tuple(extent if stride else 1 for stride, extent in axes), tuple(stride for stride, _ in axes)

    def array(self) -> Array:
        result: Any = self.base
        for axis, (stride, extent) in self.terms.items():
            result = result + (np.arange(extent) * stride).reshape((extent,) + (1,) * axis)
        return np.asarray(result)


def add(left: Any, right: Any) -> Any:
    """Add integers, staying affine where that is possible."""
    if isinstance(left, Affine) and isinstance(right, int | Affine):
        return left + right
    if isinstance(right, Affine) and isinstance(left, int):
        return right + left
    return wide(left) + wide(right)


def multiply(left: Any, right: Any) -> Any:
    if isinstance(left, Affine) and isinstance(right, int):
        return left * right
    if isinstance(right, Affine) and isinstance(left, int):
        return right * left
    return wide(left) * wide(right)


def wide(value: Any) -> Any:
    """An integer value as a Python int or an int64 array."""
    if isinstance(value, Affine):
        return value.array()
    return value.astype(np.int64, copy=False) if isinstance(value, np.ndarray) else int(value)


def bounds(value: Any) -> tuple[int, int]:
    """The least and the greatest of an integer value."""
    if type(value) is int:
        return value, value
    if isinstance(value, Affine):
        reach = [stride * (extent - 1) for stride, extent in value.terms.values()]
        return value.base + sum(r for r in reach if r < 0), value.base + sum(r for r in reach if r > 0)
    if isinstance(value, np.ndarray):
        return int(value.min()), int(value.max())
    return int(value), int(value)


def uniform(value: Any) -> int:
    """The integer that all blocks of a group have."""
    low, high = bounds(value)
    if low != high:
        raise Diverges(value)
    return low


def room(start: Any, extent: int, size: int) -> int:
    """How much of a range lies before the end of its axis."""
    return max(0, min(extent, size - start)) if type(start) is int else uniform(np.clip(size - start, 0, extent))


def is_multiple(value: Any, unit: int) -> bool:
    """Whether an integer value is one in every lane."""
    if isinstance(value, Affine):
        return value.base % unit == 0 and all(stride % unit == 0 for stride, _ in value.terms.values())
    return not (value % unit if type(value) is int else (value % unit).any())


def both(mask: Any, other: Any) -> Any:
    """The lanes that are in both masks; `None` is every lane."""
    if mask is None or other is None:
        return other if mask is None else mask
    return mask & other


def covers(mask: Any, other: Any) -> bool:
    """Whether every lane of the other mask is in this one."""
    return mask is None or mask is other or bool(np.all(mask if other is None else mask | ~other))


def followed_by(value: Any, depth: int) -> Any:
    """A mask or a value for each lane, shaped to meet arrays that have so many axes after the lanes'."""
    return value[(..., *[None] * depth)] if isinstance(value, np.ndarray) else value
