"""An operation's operand, as the chip gets it: an address. Each operation decides what it reaches from there."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np

from npuq_emulator.a2.chip import BLOCK_BYTES, REPEAT_BYTES, Memory, whole_blocks
from npuq_emulator.a2.faults import Misaligned
from npuq_emulator.interpreter import ir, lanes
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import OutOfBounds
from npuq_emulator.interpreter.memory import Window


@lru_cache(maxsize=4096)
def _geometry(region: ir.Region) -> tuple[Any, Any, list[int]]:
    """What never changes about a region: its corner and its extents if they are constant, and its matrix's axes.

    A transfer's columns are the last axis, and its rows the nearest before it that is not fixed at 1.
    """
    starts, extents = ir.constants(region.starts), ir.constants(region.extents)
    last = len(region.extents) - 1
    spread = [axis for axis in range(last) if ir.constants(region.extents[axis : axis + 1]) != [1]]
    return starts and tuple(starts), extents and tuple(extents), [*(spread or range(last))[-1:], last]


class Tile:
    __slots__ = ("axes", "core", "corner", "direction", "dtype", "extents", "itemsize", "offset", "region", "view")

    def __init__(self, core: Core, region: ir.Region) -> None:
        self.core = core
        self.region = region
        self.direction = region.direction
        self.view = view = core.view(region.buffer)
        self.dtype = view.dtype
        self.itemsize = view.dtype.itemsize
        corner, extents, axes = _geometry(region)
        self.axes: list[int] = axes
        self.corner: tuple[Any, ...] = corner or core.corner(region)
        self.extents: tuple[int, ...] = extents or tuple(map(core.integer, region.extents))
        self.offset: Any = view.offset + sum(map(operator.mul, self.corner, view.strides))

    @property
    def name(self) -> str:
        return f"`{self.view.buffer.name}`"

    @property
    def shape(self) -> tuple[int, ...]:
        """The whole buffer's."""
        return self.view.shape

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def pitch(self) -> int:
        """From one of the buffer's rows to the next."""
        return self.view.shape[-1]

    @property
    def lanes(self) -> int:
        """The elements in one repeat of a vector instruction."""
        return REPEAT_BYTES // self.itemsize

    @property
    def is_pto(self) -> bool:
        return self.core.launch.dialect.is_pto

    def aligned(self) -> "Tile":
        if self.offset * self.itemsize % BLOCK_BYTES:
            where = f"{self.name}{list(self.corner)} lies {self.offset * self.itemsize % BLOCK_BYTES} bytes past one"
            raise Misaligned(f"A vector operand must start on a {BLOCK_BYTES}-byte boundary of UB; {where}.")
        return self

    def as_type(self, dtype: Any) -> "Tile":
        """The same address, holding another type."""
        other = Tile(self.core, self.region)
        other.view = self.view.retyped(np.dtype(dtype))
        other.dtype, other.itemsize = other.view.dtype, other.view.dtype.itemsize
        other.offset = self.offset * self.itemsize // other.itemsize
        return other

    def elements(self, count: int) -> Array:
        """These and the following accessors give the memory itself, not a copy."""
        if count < 0 or self.offset < 0 or self.offset + count > self.view.size:
            raise self._overrun(f"{count} elements")
        return self.core.borrow(Window(self.view, self.offset, (count,), (1,)), self.direction)

    def vector(self, count: int) -> Array:
        return self.aligned().elements(count)

    def rows(self, rows: int, columns: int, pitch: int) -> Array:
        self._require_within(rows, columns, pitch)
        return self.core.borrow(Window(self.view, self.offset, (rows, columns), (pitch, 1)), self.direction)

    def matrix(self, rows: int, columns: int) -> Array:
        """Rows and columns of a cube buffer, whose fractal layout allows no running on into the next row."""
        corner, shape = (0, *self.corner)[-2:], (1, *self.shape)[-2:]
        if min(corner) < 0 or corner[0] + rows > shape[0] or corner[1] + columns > shape[1]:
            raise self._overrun(f"{rows} rows of {columns} elements")
        return self.rows(rows, columns, self.pitch)

    def pick(self, positions: Array) -> Array:
        """A copy of the elements at these distances from the start."""
        reach = self.view.size - self.offset
        if positions.size and not 0 <= positions.min() <= positions.max() < reach:
            raise self._overrun(f"{positions.max() + 1} elements")
        return self.core.read(Window.at(self.view, self.offset + positions))

    def clipped(self) -> tuple[int, int]:
        """The rows and columns of a global tensor's tile that lie within the tensor."""
        valid = [lanes.room(self.corner[axis], self.extents[axis], self.shape[axis]) for axis in self.axes]
        return (1, *valid)[-2], valid[-1]

    def reaches(self, rows: int, columns: int, pitch: int) -> bool:
        """Whether that much lies within the buffer's memory."""
        low, high = lanes.bounds(self.offset)
        return low >= 0 and high + (rows - 1) * pitch + columns <= self.view.size

    def read(self, rows: int, columns: int) -> Array:
        return self.core.read(self._global_window(rows, columns))

    def write(self, values: Array, atomic: bool = False) -> None:
        self.core.write(self._global_window(*values.shape[-2:]), values, "add" if atomic else None)

    def _global_window(self, rows: int, columns: int) -> Window:
        pitch = self.view.strides[self.axes[0]]
        self._require_within(rows, columns, pitch)
        return Window.at(self.view, self.offset, (rows, columns), (pitch, 1))

    def _require_within(self, rows: int, columns: int, pitch: int) -> None:
        if min(rows, columns, pitch) < 0 or (rows and columns and not self.reaches(rows, columns, pitch)):
            padded = whole_blocks(columns * self.itemsize) // self.itemsize
            is_padded = self.view.buffer.scope == Memory.UB.value and rows > 1 and padded > columns
            cause = f" Each row in UB is padded to a multiple of {BLOCK_BYTES} bytes, here {padded} elements."
            raise self._overrun(f"{rows} rows of {columns} elements, {pitch} apart,", cause if is_padded else "")

    def _overrun(self, what: str, cause: str = "") -> OutOfBounds:
        subject = self.view.describe()
        if self.view.size < math.prod(self.shape):
            subject += f", for which the caller passed only {self.view.size} elements"
        return OutOfBounds(f"From index {list(self.corner)}, an access to {what} runs outside {subject}.{cause}")
