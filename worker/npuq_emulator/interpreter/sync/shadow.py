"""Shadow memory: who last wrote each element of a global tensor. It shows races, and unwritten outputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_base.findings import Code, SourceLocation
from npuq_emulator.interpreter import dtypes, memory
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.memory import Window

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

_ID = np.dtype("int32")


@dataclass(frozen=True, slots=True)
class Write:
    core: str
    grid: int
    tick: int
    atomic: str | None
    location: SourceLocation | None
    repeats: bool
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
        self.writes: list[Write] = []

    def writers(self, window: Window) -> Array:
        """Per element, its last write as a position in `writes`, counted from 1; 0 if there was none."""
        if self._writers is None:
            return np.zeros(window.shape, _ID)
        writers = self._elements(window).get(self._writers, _ID)
        return writers if writers.shape == window.shape else writers.max(-1)

    def save(self, window: Window) -> Array | None:
        return None if self._writers is None else self._elements(window).get(self._writers, _ID).copy()

    def restore(self, window: Window, writers: Array | None) -> None:
        if self._writers is not None:
            self._elements(window).put(0 if writers is None else writers, self._writers, _ID)

    def read(self, core: "Core", window: Window) -> Array:
        """The elements. Those that another core may not have written yet are spoilt, so no result rests on them."""
        values = window.get()
        if self._writers is None:
            return values
        for write, elements in self._unordered(core, window):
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
            self._writers = np.zeros(self._size // self._itemsize, _ID).view(np.uint8)
        unordered = self._unordered(core, window)
        for write, elements in unordered:
            if atomic and atomic == write.atomic:
                continue
            # Two plain stores of one value give that value in either order.
            if not atomic and not write.atomic:
                elements = elements & (dtypes.bits(window.get()) != dtypes.bits(values))
            if elements.any():
                message = f"{write} and {core.name} both write {_element(window, elements)}"
                raise Fault(Code.WRITE_RACE, f"{message}, with no order between them.")
        repeats = bool(unordered) and not atomic
        write = Write(core.name, core.launch.grid, core.clock[core.name], atomic, core.location, repeats)
        if not self.writes or self.writes[-1] != write:
            self.writes.append(write)
        self._elements(window).put(len(self.writes), self._writers, _ID)

    def _unordered(self, core: "Core", window: Window) -> list[tuple[Write, Array]]:
        writers = self.writers(window)
        if not writers.size or not (last := int(writers.max())):
            return []
        found = [last] if writers.min() == last else np.unique(writers).tolist()
        writes = {writer: self.writes[writer - 1] for writer in found if writer}
        return [(write, writers == writer) for writer, write in writes.items() if not write.precedes(core)]

    def _elements(self, window: Window) -> Window:
        """The window in the tensor's own elements, which a view of another type does not share."""
        size = window.view.dtype.itemsize
        if size == self._itemsize:
            return window
        offsets = (window.offsets()[..., None] * size + np.arange(0, size, self._itemsize)) // self._itemsize
        return Window(window.view, offsets, offsets.shape, None)


def _element(window: Window, elements: Array) -> str:
    first = int(window.offsets()[elements].flat[0])
    return f"`{window.view.buffer.name}`{window.view.index(first)}"
