"""Traces each NaN in an output to the statement that made it, or that first read it from unwritten memory.

Unwritten memory holds NaNs whose payload is their buffer's tag. Here every other NaN gets its statement's tag, and one
that lost its tag in a reduction gets it back.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npuq_base import poison
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import TAGS, Core, Launch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.memory import View, Window

_ORIGINS_NAMED = 3


@dataclass
class _Statement:
    tags_read: list[int] = field(default_factory=list)
    reads_infinity: bool = False
    written: list[Window] = field(default_factory=list)
    registers: dict[Any, Any] = field(default_factory=dict)
    """As they were before it."""


class NanTracer:
    def __init__(self) -> None:
        self._running: defaultdict[Core, _Statement] = defaultdict(_Statement)
        self._first_reads: dict[int, SourceLocation | None] = {}
        self._made: dict[int, tuple[SourceLocation | None, str]] = {}

    def before(self, core: Core, stmt: ir.Stmt) -> None:
        self._running[core] = _Statement(registers=dict(core.registers))
        nodes = list(ir.walk(stmt))
        loaded = {node.buffer.owner for node in nodes if isinstance(node, ir.Load)}
        held = [value for (buffer, _), value in core.registers.items() if buffer in loaded]
        for value in [*held, *(core.env.get(node) for node in nodes if isinstance(node, ir.Var))]:
            self._read(core, value, None)

    def access(self, core: Core, window: Window, direction: int) -> None:
        if not dtypes.has_tags(window.view.dtype):
            return
        if direction & ir.READ:
            self._read(core, window.get(), window.view.buffer)
        if direction & ir.WRITE:
            self._running[core].written.append(window)

    def after(self, core: Core, stmt: ir.Stmt) -> None:
        statement = self._running.pop(core, _Statement())
        reduces = isinstance(stmt, ir.Evaluate) and "reduce" in stmt.call.name
        for window in statement.written:
            window.put(self._tagged(core, window.get(), statement, reduces))
        for key, value in core.registers.items():
            if value is not statement.registers.get(key):
                core.registers[key] = self._tagged(core, value, statement, reduces)
        if isinstance(stmt, ir.Bind):
            core.env[stmt.var] = self._tagged(core, core.env[stmt.var], statement, reduces)

    def findings(self, launch: Launch, view: View, written: Array) -> Iterator[Finding]:
        if not dtypes.has_tags(view.dtype):
            return
        tags = np.where(written, dtypes.tags(view.window(0, view.shape, view.strides).get()), 0)
        sources = {tag: f"`{buffer.name}`" for buffer, tag in launch.tags.items()} | {poison.TAG: "global memory"}
        counts = np.bincount(tags.ravel())
        for tag in [tag for tag in np.argsort(-counts).tolist() if tag and counts[tag]][:_ORIGINS_NAMED]:
            first = np.argwhere(tags == tag)[0].tolist()
            reach = f"It reaches {counts[tag]:,} of the elements of `{view.buffer.name}`, the first at {first}."
            if tag in self._made:
                location, how = self._made[tag]
                yield Finding(Code.FIRST_NAN, f"This line {how}. {reach}", "note", location)
            elif tag in self._first_reads and tag in sources:
                message = f"This line is the first to read a part of {sources[tag]} that was never written. {reach}"
                yield Finding(Code.UNINITIALISED_MEMORY, message, "note", self._first_reads[tag])

    def _read(self, core: Core, value: Any, buffer: ir.Buffer | None) -> None:
        if not _has_tags(value) or np.isfinite(wide := dtypes.widen(value)).all():
            return
        statement = self._running[core]
        statement.reads_infinity |= bool(np.isinf(wide).any())
        for tag in np.unique(dtypes.tags(np.asarray(value))[np.isnan(wide)]).tolist():
            if self._is_known(core, tag):
                self._first_reads.setdefault(tag, core.location)
                statement.tags_read.append(tag)
            elif buffer and buffer.scope == "global":
                statement.tags_read.append(self._new_tag(core, f"reads a NaN from `{buffer.name}`"))

    def _tagged(self, core: Core, value: Any, statement: _Statement, reduces: bool) -> Any:
        if not _has_tags(value) or not (is_nan := np.isnan(dtypes.widen(value))).any():
            return value
        values = np.array(value)
        tags = dtypes.tags(values)
        known = [tag for tag in np.unique(tags[is_nan]).tolist() if self._is_known(core, tag)]
        if not (bare := is_nan & ~np.isin(tags, known)).any():
            return value
        # Where some tags came through, the operation keeps tags, and so the bare NaNs are its own.
        if statement.tags_read and (reduces or not set(known) & set(statement.tags_read)):
            tag = statement.tags_read[0]
        else:
            tag = self._new_tag(core, "makes the first NaN" + ", from an infinity" * statement.reads_infinity)
        np.copyto(dtypes.bits(values), dtypes.tagged(values.dtype, tag), "unsafe", bare)
        return values[()]

    def _is_known(self, core: Core, tag: int) -> bool:
        return tag == poison.TAG or tag in self._made or tag in core.launch.tags.values()

    def _new_tag(self, core: Core, how: str) -> int:
        """Buffers take their tags from the other end."""
        tag = next((tag for tag, (where, _) in self._made.items() if where == core.location), None)
        tag = tag or TAGS[-1 - len(self._made) % len(TAGS)]
        self._made.setdefault(tag, (core.location, how))
        return tag


def _has_tags(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and dtypes.has_tags(value.dtype)
