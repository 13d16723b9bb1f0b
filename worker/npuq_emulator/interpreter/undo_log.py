"""The undo log of a loop that runs as lanes.

A serial loop is run as lanes speculatively. Its log then shows whether any iteration depended on another, and if so
takes the trial back.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_emulator.interpreter import lanes, registers
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.memory import Storage, Window
from npuq_emulator.interpreter.registers import Key

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

_ABSENT = object()


class Carried(Unsupported):
    """An iteration reads a variable that an earlier one wrote."""

    def __init__(self, key: Key) -> None:
        super().__init__(f"{key[0].name}, a variable that T.Parallel carries from one iteration to the next")
        self.key = key


@dataclass(slots=True)
class _Access:
    window: Window
    mask: Any
    depth: int
    writes: bool


class UndoLog:
    def __init__(self, core: "Core", on_trial: bool) -> None:
        self.on_trial = on_trial
        self._axes, self._mask = core.axes, core.mask
        self._findings = len(core.launch.findings)
        self._accesses: defaultdict[Storage, list[_Access]] = defaultdict(list)
        self._saved: list[tuple[Window, Array, Array | None]] = []
        self.inherited: set[Key] = set()
        self._replaced: dict[Key, Any] = {}
        self._defined: dict[Key, Any] = {}
        """For a variable that only some iterations have set, the mask of those."""

    @property
    def assigned(self) -> Iterable[Key]:
        return self._replaced.keys()

    @property
    def leaves_variables_open(self) -> bool:
        """Whether some iterations set a variable and others did not."""
        return bool(self._defined)

    def note(self, window: Window, mask: Any, depth: int, writes: bool) -> None:
        if self.on_trial:
            self._accesses[window.view.storage].append(_Access(window, mask, depth, writes))

    def save(self, window: Window) -> None:
        if self.on_trial:
            shadow = window.view.storage.shadow
            self._saved.append((window, window.get().copy(order="K"), shadow.save(window) if shadow else None))

    def note_register_read(self, core: "Core", key: Key) -> None:
        if key not in self._replaced:
            self.inherited.add(key)
        elif not lanes.covers(self._defined.get(key), core.mask):
            raise Carried(key)

    def note_register_write(self, core: "Core", key: Key) -> None:
        is_partial = not lanes.covers(core.mask, self._mask)
        # After a serial loop the variable holds what the last iteration left, and that one may have set nothing.
        if key in self.inherited or (is_partial and self.on_trial):
            raise Carried(key)
        if not is_partial:
            self._defined.pop(key, None)
        elif key in self._defined or key not in self._replaced:
            inner = tuple(range(core.mask.ndim - len(self._axes)))
            self._defined[key] = self._defined.get(key, False) | core.mask.all(inner)
        self._replaced.setdefault(key, core.registers.get(key, _ABSENT))

    def commit(self, core: "Core") -> None:
        for key in self._replaced:
            core.registers[key] = registers.last_lane(core.registers[key], key[0].dtype, len(self._axes) - 1)

    def undo(self, core: "Core") -> None:
        while len(core.launch.findings) > self._findings:
            core.launch.findings.popitem()
        for window, values, writers in reversed(self._saved):
            window.put(values)
            if shadow := window.view.storage.shadow:
                shadow.restore(window, writers)
        for key, value in self._replaced.items():
            if value is _ABSENT:
                core.registers.pop(key, None)
            else:
                core.registers[key] = value

    def independent(self, proven: set[Hashable]) -> bool:
        """Whether every element saw its accesses in the loop's own order. `proven` remembers patterns that do."""
        for accesses in self._accesses.values():
            if not any(access.writes for access in accesses):
                continue
            pattern = self._pattern(accesses)
            if pattern not in proven and not self._in_order(accesses):
                return False
            if pattern is not None:
                proven.add(pattern)
        return True

    def _pattern(self, accesses: list[_Access]) -> Hashable:
        if any(access.window.is_gathered or access.mask is not None for access in accesses):
            return None
        origin = accesses[0].window.offset * accesses[0].window.view.dtype.itemsize
        pattern: list[Hashable] = [self._axes]
        for access in accesses:
            window, size = access.window, access.window.view.dtype.itemsize
            pattern += [size, window.offset * size - origin, window.shape, window.strides, access.depth, access.writes]
        return tuple(pattern)

    def _in_order(self, accesses: list[_Access]) -> bool:
        unit = min(access.window.view.dtype.itemsize for access in accesses)
        touched = [self._touched(access, unit) for access in accesses]
        cells = np.unique(np.concatenate([offsets for offsets, _ in touched]))
        last_write, last_access = np.full(cells.size, -1), np.full(cells.size, -1)
        for access, (offsets, iteration) in zip(accesses, touched, strict=True):
            cell = np.searchsorted(cells, offsets)
            if ((last_access if access.writes else last_write)[cell] > iteration).any():
                return False
            np.maximum.at(last_access, cell, iteration)
            if access.writes:
                np.maximum.at(last_write, cell, iteration)
                if (last_write[cell] != iteration).any():
                    return False
        return True

    def _touched(self, access: _Access, unit: int) -> tuple[Array, Array]:
        """Each unit of memory that was accessed, and the iteration that did so, counted across the serial loops."""
        iteration: Any = 0
        for position, axis in enumerate(self._axes):
            if axis.kind == "serial":
                index = np.arange(axis.extent).reshape((-1,) + (1,) * (position + access.depth))
                iteration = iteration * axis.extent + index
        mask = True if access.mask is None else access.mask
        offsets, iteration, active = np.broadcast_arrays(access.window.offsets(), iteration, mask)
        units = access.window.view.dtype.itemsize // unit
        return (offsets[active][:, None] * units + np.arange(units)).reshape(-1), iteration[active].repeat(units)
