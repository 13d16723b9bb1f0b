"""`--dump BUFFER@LINE`: a buffer as it stands after the last time that a block runs a line."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from npuq_emulator.debugging.replay import Replay
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core, Watch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.memory import Storage, Tile, Window

_GROUPINGS = (ir.Seq, ir.Scope, ir.Thread)
"""These have the line of the first statement that they hold."""


@dataclass
class Dump(Watch):
    request: str
    folder: Path
    is_saved: bool = False
    _arrays: dict[int, Array] = field(default_factory=dict)
    """By the number of the vector core."""
    _reached: dict[Storage, int] = field(default_factory=dict)
    """The offset of the latest access, which tells the version in use."""

    def __post_init__(self) -> None:
        self._name, line, block = [*re.split("[@:]", self.request), "0"][:3]
        self._line, self._block = int(line), int(block)
        self.needs_single_blocks = self._block > 0

    def take(self, replay: Replay) -> None:
        """From the first launch that has this buffer and this line."""
        if self.is_saved or not any(map(self._is_at_line, ir.walk(replay.program.body))):
            return
        replay.run(watch=self)
        for core, array in self._arrays.items():
            where = f".block{self._block}" * (self._block > 0) + f".core{core}" * (core > 0)
            np.save(self.folder / f"{self._name}@{self._line}{where}.npy", array)
        self.is_saved = bool(self._arrays)

    def access(self, core: Core, window: Window, direction: int) -> None:
        if core.block.index == self._block and window.view.buffer.name == self._name and 0 not in window.shape:
            self._reached[window.view.storage] = window.bounds()[0]

    def after(self, core: Core, stmt: ir.Stmt) -> None:
        block = core.block
        if core.kind == "host" or block.index != self._block or not self._is_at_line(stmt):
            return
        # The cube may have written to its vector cores' memory.
        for owner in [*block.vectors, core] if core.kind == "cube" else [core]:
            for buffer in [*block.memory, *owner.memory]:
                if buffer.name == self._name:
                    view = owner.view(buffer)
                    values = Tile(view, (0,) * len(view.shape), view.shape).window().get()
                    if buffer.declared:
                        version = self._reached.get(view.storage, 0) * len(values) // view.size
                        values = values[version] if values.ndim > len(buffer.declared) else values
                        values = values[tuple(map(slice, buffer.declared))]
                    is_native = values.dtype.isbuiltin == 1  # A .npy file knows no bfloat16 or fp8.
                    self._arrays[0 if buffer in block.memory else owner.sid] = np.array(
                        values if is_native else dtypes.widen(values)
                    )

    def _is_at_line(self, node: ir.Expr | ir.Stmt) -> bool:
        if not isinstance(node, ir.Stmt) or isinstance(node, _GROUPINGS):
            return False
        return node.location is not None and node.location.line == self._line
