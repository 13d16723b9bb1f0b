"""Shadow memory: who last wrote and read each element of a tensor. It shows races, and unwritten outputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_base.findings import Code, SourceLocation
from npuq_emulator.interpreter import dtypes, lanes, memory
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.memory import Window

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

_ID = np.dtype("int32")


@dataclass(frozen=True, slots=True)
class Access:
    core: str
    grid: int
    tick: int
    atomic: str | None
    location: SourceLocation | None
    repeats: bool = False
    """Another core had stored the same values, with no order between the two."""

    def precedes(self, core: "Core") -> bool:
        return self.grid != core.launch.grid or core.clock.get(self.core, 0) >= self.tick

    def __str__(self) -> str:
        return self.core + (f" (line {self.location.line})" if self.location else "")


class ShadowMemory:
    def __init__(self, size: int, itemsize: int) -> None:
        self._size = size
        self._itemsize = itemsize
        self._writers: Array | None = None
        self._readers: tuple[Array, Array] | None = None
        """Each element's last read, and an earlier one that is not ordered before it."""
        self.writes: list[Access] = []
        self._reads: list[Access] = []
        self._owners: dict[int, Array] = {}
        """For each grid, the block of a group that has accessed each element."""

    @property
    def is_only_overwritten(self) -> bool:
        return self._readers is None and not any(write.atomic for write in self.writes)

    def writers(self, window: Window) -> Array:
        """Per element, its last write as a position in `writes`, counted from 1; 0 if there was none."""
        return np.zeros(window.shape, _ID) if self._writers is None else self._look_up(window, self._writers)

    def save(self, window: Window) -> Array | None:
        return None if self._writers is None else self._elements(window).get(self._writers, _ID).copy()

    def restore(self, window: Window, writers: Array | None) -> None:
        if self._writers is not None:
            self._elements(window).put(0 if writers is None else writers, self._writers, _ID)

    def claim(self, core: "Core", window: Window, mask: Any, depth: int) -> None:
        """A group of blocks counts as one core here, which is true only while they keep to elements of their own."""
        block = core.block
        owners = lanes.followed_by(np.arange(block.index, block.index + block.count, dtype=_ID), depth)
        shape = np.broadcast_shapes(window.shape, owners.shape, np.shape(mask))
        if mask is not None or shape != window.shape:
            active = np.broadcast_to(True if mask is None else mask, shape)
            window, owners = window.picked(active), np.broadcast_to(owners, shape)[active]
        if core.launch.grid not in self._owners:
            self._owners[core.launch.grid] = self._layer()
        layer, cells = self._owners[core.launch.grid], self._elements(window)
        owners = lanes.followed_by(owners, len(cells.shape) - len(window.shape))
        is_taken = ((before := cells.get(layer, _ID)) != 0) & (before != owners)
        cells.put(owners, layer, _ID)
        if is_taken.any() or (cells.get(layer, _ID) != owners).any():
            raise Unsupported("blocks of a group that share an element")

    def read(self, core: "Core", window: Window) -> Array:
        """The elements. Those that another core may not have written yet are spoilt, so no result rests on them."""
        values = window.get()
        if window.view.buffer.owner.is_written:
            self._note_read(core, window)
        if self._writers is None:
            return values
        for write, elements in _unordered(core, self.writers(window), self.writes):
            if write.repeats:
                continue
            message = f"{core.name} reads {_element(window, elements)}, which {write} writes, with no order between"
            core.warn(Code.READ_RACE, f"{message} them. The emulator gives it neither value, but NaN or garbage.")
            values = values.copy()
            dtypes.bits(values)[elements] = dtypes.bits(memory.allocate(values.dtype, 1, 0).data.view(values.dtype))[0]
        return values

    def note_write(self, core: "Core", window: Window, values: Any, atomic: str | None) -> None:
        """Call this before the values are stored."""
        if self._writers is None:
            self._writers = self._layer()
        unordered = _unordered(core, self.writers(window), self.writes)
        for write, elements in unordered:
            if atomic and atomic == write.atomic:
                continue
            # Two plain stores of one value give that value in either order.
            if not atomic and not write.atomic:
                elements = elements & _changes(window, values)
            if elements.any():
                message = f"{write} and {core.name} both write {_element(window, elements)}"
                raise _write_race(core, f"{message}, with no order between them.")
        for layer in self._readers or ():
            for read, elements in _unordered(core, self._look_up(window, layer), self._reads):
                if (elements := elements & _changes(window, values)).any():
                    self._report_overwrite(core, window, read, elements)
        self._elements(window).put(
            _number(core, self.writes, atomic, bool(unordered) and not atomic), self._writers, _ID
        )

    def _note_read(self, core: "Core", window: Window) -> None:
        last, earlier = self._readers = self._readers or (self._layer(), self._layer())
        cells = self._elements(window)
        readers = cells.get(last, _ID)
        for _, elements in _unordered(core, readers, self._reads):
            cells.put(np.where(elements, readers, cells.get(earlier, _ID)), earlier, _ID)
        cells.put(_number(core, self._reads), last, _ID)

    def _report_overwrite(self, core: "Core", window: Window, read: Access, elements: Array) -> None:
        message = (
            f"{core.name} overwrites {_element(window, elements)}, which {read} reads, with no order between them."
        )
        core.fail_later(Code.READ_RACE, f"{message} Let the reader hand it back with a cross-core flag.", read.location)

    def _layer(self) -> Array:
        return np.zeros(self._size // self._itemsize, _ID).view(np.uint8)

    def _look_up(self, window: Window, layer: Array) -> Array:
        numbers = self._elements(window).get(layer, _ID)
        return numbers if numbers.shape == window.shape else numbers.max(-1)

    def _elements(self, window: Window) -> Window:
        """The window in the tensor's own elements, which a view of another type does not share."""
        window = window.whole_bytes()
        size = window.view.dtype.itemsize
        if size == self._itemsize:
            return window
        offsets = (window.offsets()[..., None] * size + np.arange(0, size, self._itemsize)) // self._itemsize
        return Window.at(window.view, offsets)


def _write_race(core: "Core", message: str) -> Fault:
    """Two cores may differ only because one has read a value that a race had spoilt."""
    if cause := next((each for each in core.launch.findings.values() if each.code == Code.READ_RACE), None):
        return Fault(Code.READ_RACE, f"{cause.message} After that, {message}", location=cause.location)
    return Fault(Code.WRITE_RACE, message)


def _number(core: "Core", accesses: list[Access], atomic: str | None = None, repeats: bool = False) -> int:
    """The position of the core's present access in the list, counted from 1."""
    access = Access(core.name, core.launch.grid, core.clock[core.name], atomic, core.location, repeats)
    if not accesses or accesses[-1] != access:
        accesses.append(access)
    return len(accesses)


def _unordered(core: "Core", numbers: Array, accesses: list[Access]) -> list[tuple[Access, Array]]:
    """Those of the numbered accesses that are not ordered before the core's, each with its elements."""
    if not numbers.size or not (last := int(numbers.max())):
        return []
    found = [last] if numbers.min() == last else np.unique(numbers).tolist()
    return [(accesses[n - 1], numbers == n) for n in found if n and not accesses[n - 1].precedes(core)]


def _changes(window: Window, values: Any) -> Array:
    return np.asarray(dtypes.bits(window.get()) != dtypes.bits(values))


def _element(window: Window, elements: Array) -> str:
    first = int(window.offsets()[elements].flat[0])
    return f"`{window.view.buffer.name}`{window.view.index(first)}"
