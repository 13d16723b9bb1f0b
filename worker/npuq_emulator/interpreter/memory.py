"""Memory, and the ways to address it: a `View` gives bytes a type and a shape, and a `Window` picks elements."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_base import poison
from npuq_emulator.interpreter import dtypes, ir, lanes
from npuq_emulator.interpreter.dtypes import Array, DType
from npuq_emulator.interpreter.faults import OutOfBounds
from npuq_emulator.interpreter.lanes import Affine

if TYPE_CHECKING:
    from npuq_emulator.interpreter.sync.shadow import ShadowMemory

BLOCK = 32
"""On-chip buffers start at multiples of this many bytes, so the rest of a buffer's last block is its own."""
SLACK = 1024
"""Poisoned bytes behind a buffer: a whole-register load may overhang, as long as the kernel ignores those lanes."""


@dataclass(eq=False, slots=True)
class Storage:
    data: Array
    """Bytes."""
    size: int
    """How many of them belong to the buffer."""
    shadow: "ShadowMemory | None" = None
    """Tensors have one."""
    copies: int = 1
    """Each block of a group has its own, one after another. Addresses and bounds are those of the first."""
    views: dict[ir.Buffer, "View"] = field(default_factory=dict)
    neighbours: dict[ir.Buffer, "Storage"] = field(default_factory=dict)
    """All of the same core's, or block's."""


def allocate(dtype: DType, count: int, tag: int, copies: int = 1) -> Storage:
    size = -(-count // dtypes.count_in(BLOCK, dtype)) * BLOCK
    filling = dtypes.tagged(dtype, tag) if dtypes.has_tags(dtype) else poison.pattern(dtype.name, dtype.itemsize)
    data = np.full((size + SLACK) // dtype.itemsize * copies, filling, f"i{dtype.itemsize}")
    return Storage(data.view(np.uint8), size, copies=copies)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False, slots=True)
class View:
    """A buffer, with its sizes known. Offsets and strides count elements, from the start of the storage."""

    buffer: ir.Buffer
    storage: Storage
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return dtypes.count_in(self.storage.size, self.dtype)

    def describe(self) -> str:
        return f"`{self.buffer.name}` of shape {list(self.shape)}"

    def address(self, indices: Any) -> Any:
        """The offset of the element at those indices, which may differ by lane."""
        if self.buffer.layout is not None:
            try:
                return lanes.wide(self.buffer.layout[tuple(map(lanes.wide, indices))])
            except IndexError:
                raise OutOfBounds(f"An index lies outside {self.describe()}.") from None
        address: Any = self.offset
        for index, stride in zip(indices, self.strides, strict=True):
            address = lanes.add(address, lanes.multiply(index, stride))
        return address

    def index(self, address: int) -> list[int]:
        """The reverse of `address`; the first index takes up whatever lies outside."""
        rest, index = address - self.offset, [0] * len(self.shape)
        for axis in sorted(range(len(index)), key=lambda axis: (self.shape[axis] == 1, -self.strides[axis])):
            index[axis], rest = divmod(rest, self.strides[axis] or 1)
        return index

    def window(self, offset: Any, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> "Window":
        """Strided elements, all of which must lie in the storage."""
        window = Window.at(self, offset, shape, row_major(shape) if strides is None else strides)
        if 0 not in shape:
            for address in window.bounds():
                if not 0 <= address < self.size:
                    raise OutOfBounds(f"Index {self.index(address)} lies outside {self.describe()}.")
        return window

    def retyped(self, dtype: DType) -> "View":
        """The whole storage as a row of another type."""
        return View(self.buffer, self.storage, dtype, (self.storage.size // dtype.itemsize,), (1,))


@dataclass(eq=False, slots=True)
class Window:
    """Some elements of a view: strided from one offset, or from each of an array of them, whose axes come first."""

    view: View
    offset: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def at(cls, view: View, address: Any, shape: tuple[int, ...] = (), strides: tuple[int, ...] = ()) -> "Window":
        """The same strided elements from each lane's address; they become the last axes. Bounds are not checked."""
        if isinstance(address, Affine):
            lane_shape, lane_strides = address.geometry()
            return cls(view, address.base, lane_shape + shape, lane_strides + strides)
        return cls(view, address, address.shape + shape if isinstance(address, np.ndarray) else shape, strides)

    @property
    def is_gathered(self) -> bool:
        return isinstance(self.offset, np.ndarray)

    @property
    def extents(self) -> tuple[int, ...]:
        """Of the axes that have a stride."""
        return self.shape[len(self.shape) - len(self.strides) :]

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.extents, self.strides, row_major(self.extents), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def bounds(self) -> tuple[int, int]:
        low, high = lanes.bounds(self.offset)
        for extent, stride in zip(self.extents, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high

    def offsets(self) -> Array:
        offsets = np.asarray(self.offset)
        for extent, stride in zip(self.extents, self.strides, strict=True):
            offsets = offsets[..., None] + np.arange(extent) * stride
        return offsets

    def picked(self, active: Array) -> "Window":
        """The elements under a mask, as one row."""
        return Window.at(self.view, np.broadcast_to(self.offsets(), active.shape)[active])

    def in_each_copy(self, depth: int) -> "Window":
        """These elements of each block's own copy. `depth` axes follow that of the blocks."""
        storage = self.view.storage
        if storage.copies == 1:
            return self
        step = dtypes.count_in(storage.data.size // storage.copies, self.view.dtype)
        if self.is_gathered:
            starts = lanes.followed_by(np.arange(storage.copies) * step, depth - len(self.strides))
            return Window.at(self.view, self.offset + starts, self.extents, self.strides)
        missing = depth + 1 - len(self.shape)
        shape, strides = [1] * missing + [*self.shape], [0] * missing + [*self.strides]
        strides[-depth - 1] = step + strides[-depth - 1] * (shape[-depth - 1] > 1)
        shape[-depth - 1] = storage.copies
        return Window(self.view, self.offset, tuple(shape), tuple(strides))

    def whole_bytes(self) -> "Window":
        """In the place of fp4 elements, the bytes that hold them."""
        if self.view.dtype is not dtypes.FLOAT4:
            return self
        return Window.at(self.view.retyped(dtypes.BYTE), self.offsets() // 2)

    def overlaps(self, other: "Window") -> bool:
        """Whether the two, which lie in one storage, share a byte."""
        if 0 in self.shape or 0 in other.shape:
            return False
        if dtypes.FLOAT4 in (self.view.dtype, other.view.dtype):
            return self.whole_bytes().overlaps(other.whole_bytes())
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        size, other_size = self.view.dtype.itemsize, other.view.dtype.itemsize
        if (high + 1) * size <= other_low * other_size or (other_high + 1) * other_size <= low * size:
            return False
        if not (self.is_gathered or other.is_gathered):
            return bool(np.shares_memory(self.get(), other.get()))
        unit = max(size, other_size)
        return bool(np.isin(self.offsets() * size // unit, other.offsets() * other_size // unit).any())

    def get(self, data: Array | None = None, dtype: DType | None = None) -> Array:
        """The elements, without a copy unless they are gathered. `data` may be bytes that shadow the storage."""
        if self.view.dtype is dtypes.FLOAT4:
            nibbles = self.whole_bytes().get() >> self.offsets() % 2 * 4 & 15
            return np.asarray(nibbles, dtypes.BYTE).view(dtypes.FLOAT4)
        memory = self._memory(data, dtype)
        return np.asarray(memory[self.offset]) if self.is_gathered and 0 not in self.shape else memory

    def put(self, values: Any, data: Array | None = None, dtype: DType | None = None) -> None:
        if self.view.dtype is dtypes.FLOAT4:
            offsets, nibbles = np.broadcast_arrays(self.offsets(), dtypes.bits(dtypes.cast(values, dtypes.FLOAT4)))
            for half, other_half in enumerate([0xF0, 0x0F]):
                pairs = Window.at(self.view.retyped(dtypes.BYTE), offsets[chosen := offsets % 2 == half] // 2)
                pairs.put(pairs.get() & other_half | nibbles[chosen] << 4 * half)
        elif 0 not in self.shape:
            self._memory(data, dtype)[self.offset if self.is_gathered else ...] = values

    def _memory(self, data: Array | None, dtype: DType | None) -> Array:
        """For a gather, the first index of this array is the offset."""
        data = self.view.storage.data if data is None else data
        dtype = self.view.dtype if dtype is None else dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        size = dtype.itemsize
        strides = [stride * size for stride in self.strides]
        if not self.is_gathered:
            return np.ndarray(self.shape, dtype, data, self.offset * size, strides)
        reach = sum((extent - 1) * stride for extent, stride in zip(self.extents, self.strides, strict=True))
        return np.ndarray((data.size // size - reach, *self.extents), dtype, data, 0, [size, *strides])


@dataclass(eq=False, slots=True)
class Tile:
    """A region, evaluated. In a tensor, each block of a group may have its own start."""

    view: View
    starts: tuple[Any, ...]
    extents: tuple[int, ...]

    def valid(self) -> tuple[int, ...]:
        """The extents, cut at the buffer's far edges."""
        return tuple(map(lanes.room, self.starts, self.extents, self.view.shape))

    def resized(self, extents: Any) -> "Tile":
        return Tile(self.view, self.starts, tuple(extents))

    def part(self, axis: int, start: int, extent: int) -> "Tile":
        starts, extents = list(self.starts), list(self.extents)
        starts[axis] = starts[axis] + start
        extents[axis] = extent
        return Tile(self.view, tuple(starts), tuple(extents))

    def window(self) -> Window:
        """Its elements, all of which must lie within the buffer's shape."""
        view = self.view
        if min(self.extents, default=1) <= 0:
            return Window(view, 0, tuple(max(0, extent) for extent in self.extents), view.strides)
        offset = view.offset
        for start, extent, size, stride in zip(self.starts, self.extents, view.shape, view.strides, strict=True):
            low, high = lanes.bounds(start)
            if low < 0 or high + extent > size:
                raise OutOfBounds(f"The region {self} lies outside {view.describe()}.")
            offset = offset + start * stride
        if view.buffer.layout is not None:
            ranges = tuple(slice(start, start + n) for start, n in zip(self.starts, self.extents, strict=True))
            return Window.at(view, view.buffer.layout[ranges])
        if view.buffer.base or view.buffer.address:
            return view.window(offset, self.extents, view.strides)
        return Window.at(view, offset, self.extents, view.strides)

    def __str__(self) -> str:
        ranges = ", ".join(f"{start}:{start + n}" for start, n in zip(self.starts, self.extents, strict=True))
        return f"[{ranges}]"


@dataclass(eq=False, slots=True)
class Pointer:
    view: View
    address: Any

    def moved(self, elements: Any) -> "Pointer":
        return replace(self, address=lanes.add(self.address, elements))
