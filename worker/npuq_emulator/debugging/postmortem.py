"""What may explain a failed check: where NaNs came from, what was never read, and which copies missed their tensor."""

import time
from collections import Counter, deque
from typing import Any

import numpy as np

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.debugging.nans import NanTracer
from npuq_emulator.debugging.replay import OutOfTime, Replay
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core, Watch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.launch import describe_part
from npuq_emulator.interpreter.memory import Storage, View, Window

_LEAVES = (ir.Bind, ir.Store, ir.Evaluate)

recent: deque[tuple[Replay, float]] = deque(maxlen=4)
"""The latest launches, with the seconds that each took. They keep their tensors alive, so they are few."""


def investigate(program: ir.Program, seconds: float) -> list[Finding]:
    """Notes on the kernel's latest launch, as far as a replay gets in that time. Each launch is looked into once."""
    kept = [each for each in recent if each[0].program is program]
    others = [each for each in recent if each[0].program is not program]
    recent.clear()
    recent.extend(others)
    if not kept or kept[-1][1] > seconds:
        return []
    kept[-1][0].run(watch=(watch := _Postmortem(time.monotonic() + seconds)))
    return watch.findings()


class _Postmortem(Watch):
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._nans = NanTracer()
        self._read: dict[Storage, Array] = {}
        """For each input, its bytes, which are set once they have been read."""
        self._copies: Counter[tuple[SourceLocation | None, ir.Buffer]] = Counter()
        self._misses: dict[tuple[SourceLocation | None, ir.Buffer], tuple[int, str]] = {}
        self._of_tensors: list[Finding] = []
        self._is_storing = False
        self._collisions: dict[SourceLocation | None, Finding] = {}

    def before(self, core: Core, stmt: ir.Stmt) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self._is_storing = isinstance(stmt, ir.Store)
        if isinstance(stmt, _LEAVES):
            self._nans.before(core, stmt)
        if isinstance(stmt, ir.Evaluate) and not core.inner_axes:
            for region in stmt.call.args:
                if isinstance(region, ir.Region) and region.buffer.scope == "global":
                    self._place(core, region)

    def access(self, core: Core, window: Window, direction: int) -> None:
        self._nans.access(core, window, direction)
        storage = window.view.storage
        if self._is_storing and direction == ir.WRITE and window.is_gathered and core.location not in self._collisions:
            self._look_for_collisions(core, window)
        if storage.shadow and not window.view.buffer.owner.is_written:
            if storage not in self._read:
                self._read[storage] = np.zeros_like(storage.data)
            window = window.whole_bytes()
            window.put(-1, self._read[storage], np.dtype(f"i{window.view.dtype.itemsize}"))

    def after(self, core: Core, stmt: ir.Stmt) -> None:
        if isinstance(stmt, _LEAVES):
            self._nans.after(core, stmt)

    def finish(self, host: Core, view: View) -> None:
        window = view.window(0, view.shape, view.strides)
        if view.buffer.is_written and view.storage.shadow:
            self._of_tensors += self._nans.findings(host.launch, view, view.storage.shadow.writers(window) > 0)
            return
        window, marks = window.whole_bytes(), self._read.get(view.storage, np.zeros_like(view.storage.data))
        if (unread := window.get(marks, np.dtype(f"i{window.view.dtype.itemsize}")) == 0).any():
            message = describe_part("tensor" if unread.all() else "input", view.buffer.name, unread, "read")
            places = [location for location, buffer in self._copies if buffer.owner is view.buffer]
            self._of_tensors.append(
                Finding(Code.INPUT_UNREAD, message, "note", next(iter(places), view.buffer.location))
            )

    def findings(self) -> list[Finding]:
        misses = []
        for key, (count, first) in self._misses.items():
            often = "" if count == self._copies[key] else f" in {count:,} of its {self._copies[key]:,} runs"
            misses.append(Finding(Code.COPY_OUTSIDE, f"This copy lies wholly outside {first}{often}.", "note", key[0]))
        return [*self._collisions.values(), *misses, *self._of_tensors]

    def _look_for_collisions(self, core: Core, window: Window) -> None:
        offsets = window.offsets()
        if (elements := np.unique(offsets).size) < offsets.size:
            message = (
                f"{offsets.size:,} parallel stores land on only {elements:,} elements of `{window.view.buffer.name}`, "
                "so all but one value for each is lost."
            )
            self._collisions[core.location] = Finding(Code.STORES_COLLIDE, message, "note", core.location)

    def _place(self, core: Core, region: ir.Region) -> None:
        view, key = core.view(region.buffer), (core.location, region.buffer)
        active: Any = np.broadcast_to(True if core.mask is None else core.mask, core.block.count)
        starts, extents = (
            [np.broadcast_to(core.by_block(core.eval(each)), active.shape) for each in exprs]
            for exprs in (region.starts, region.extents)
        )
        # The 950's compiler has cut the extents at the far edges.
        axes = zip(starts[::-1], extents[::-1], view.shape[::-1], strict=False)
        outside = active & np.any([(start >= size) | (start < 0) & (start + n <= 0) for start, n, size in axes], axis=0)
        self._copies[key] += int(active.sum())
        if outside.any():
            corner = [int(start[outside][0]) for start in starts]
            count, first = self._misses.get(key, (0, f"{view.describe()}, from {corner} on"))
            self._misses[key] = count + int(outside.sum()), first
