"""What the sampled blocks gave each pipe to do, for a timeline."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npuq_base.findings import SourceLocation
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.memory import Storage, Window
from npuq_emulator.interpreter.sync.vector_clock import Clock

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

MOST = 500_000
"""A launch that has more gets no timeline."""


class Operand(NamedTuple):
    storage: Storage
    buffer: ir.Buffer
    direction: int
    elements: int
    bits: int
    """Of one element."""
    span: range
    """The bytes from its first element to its last."""

    @classmethod
    def of(cls, window: Window, direction: int, elements: int | None = None) -> "Operand":
        view = window.view
        bits = 4 if view.buffer.dtype.startswith("float4") else 8 * view.dtype.itemsize
        low, high = (0, -1) if 0 in window.shape else window.bounds()
        span = range(low * bits // 8, (high + 1) * bits // 8)
        return cls(view.storage, view.buffer.owner, direction, elements or math.prod(window.shape), bits, span)

    @property
    def bytes(self) -> float:
        return self.elements * self.bits / 8


@dataclass(slots=True, eq=False)
class Instruction:
    core: "Core"
    pipe: str
    number: int
    """In its pipe, as the clocks count."""
    name: str
    location: SourceLocation | None
    waits_for: Clock
    """By the kernel's own flags and barriers."""
    operands: list[Operand] = field(default_factory=list)


class Recorder:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self.latest: Instruction | None = None

    def issue(self, pipe: str) -> None:
        self.latest = self._add(pipe, self._core.operation)

    def access(self, window: Window, direction: int, is_scalar: bool) -> None:
        core, latest = self._core, self.latest
        if not is_scalar and latest:
            latest.operands.append(Operand.of(window, direction))
        elif is_scalar and (scalar := self._add("S", "scalar access")):
            scalar.operands.append(Operand.of(window, direction, math.prod(core.shape)))
            # An instruction's scalar operand is evaluated after it is issued here, but read before it on the chip.
            if (recorded := core.launch.instructions) and recorded[-2:-1] == [latest] and not recorded[-2].operands:
                recorded[-2:] = scalar, recorded[-2]

    def _add(self, pipe: str, name: str) -> Instruction | None:
        core, recorded = self._core, self._core.launch.instructions
        if recorded is None or len(recorded) > MOST:
            return None
        recorded.append(
            Instruction(core, pipe, core.pipes.issued[pipe], name, core.location, dict(core.pipes.clocks[pipe]))
        )
        return recorded[-1]
