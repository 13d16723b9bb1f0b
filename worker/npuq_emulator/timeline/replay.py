"""Gives each instruction of a block the earliest start that its pipe, its flags and its data allow."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from npuq_emulator.interpreter.instructions import Instruction, Operand
from npuq_emulator.interpreter.ir import READ, WRITE
from npuq_emulator.interpreter.memory import Storage
from npuq_emulator.timeline.costs import Costs

_REMEMBERED = 32


class Slot(NamedTuple):
    """In cycles from the block's start."""

    instruction: Instruction
    start: float
    busy: float
    end: float
    idle: float
    """How long its pipe had waited."""
    cause: Instruction | None
    """What it had waited for."""


def replay_blocks(instructions: list[Instruction], costs: Costs) -> list[list[Slot]]:
    by_block = defaultdict(list)
    for instruction in instructions:
        by_block[instruction.core.block].append(instruction)
    return [replay(each, costs) for each in by_block.values()]


def replay(instructions: list[Instruction], costs: Costs) -> list[Slot]:
    slots: list[Slot] = []
    free: defaultdict[Hashable, float] = defaultdict(float)
    numbered: dict[Hashable, Slot] = {}
    uses: defaultdict[Storage, deque[tuple[Operand, Slot]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
    for each in instructions:
        lane, operands = (each.core, each.pipe), each.operands
        # A product may take its operands to L0 itself, a slice at a time, so that goes on until it ends.
        loader = slots[-1].instruction if each.pipe == "M" and len(operands) < 3 and slots else None
        operands = loader.operands + operands if loader else operands
        # The scalar pipe issues all instructions, so none starts before that has got to it.
        keys = [*each.waits_for.items(), (each.core, "S")]
        awaited = [numbered[key] for key in keys if key in numbered]
        for operand in operands:
            awaited += _dependencies(each, operand, uses[operand.storage])
        cause = max(awaited, key=lambda slot: slot.end, default=None)
        start = max(free[lane], cause.end if cause else 0)
        busy, latency = costs.of(each, operands)
        slots.append(slot := Slot(each, start, busy, start + latency, start - free[lane], cause and cause.instruction))
        free[lane] = start + busy
        numbered[lane, each.number] = numbered[lane] = slot
        if loader:
            numbered[(loader.core, loader.pipe), loader.number] = slot
        for operand in operands:
            uses[operand.storage].append((operand, slot))
    return slots


def _dependencies(instruction: Instruction, operand: Operand, uses: deque[tuple[Operand, Slot]]) -> Iterator[Slot]:
    """A read waits for its data. The A2/A3 compiler's flags, which are not seen, order all uses of a buffer."""
    is_automatic = not instruction.core.launch.dialect.checks_pipes
    for earlier, slot in uses:
        is_apart = earlier.span.start >= operand.span.stop or operand.span.start >= earlier.span.stop
        if is_apart and not (is_automatic and operand.buffer.scope != "global"):
            continue
        if (operand.direction & READ and earlier.direction & WRITE) or (is_automatic and operand.direction & WRITE):
            yield slot
