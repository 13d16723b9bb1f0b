"""Gives each instruction of a block the earliest start that its pipe, its flags and its data allow."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from npuq_emulator.interpreter import dtypes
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


def replay(instructions: list[Instruction], costs: Costs, elements: Mapping[str, int]) -> list[Slot]:
    """`elements` says how large the compiler made each buffer, which shows how many versions it has."""
    slots: list[Slot] = []
    free: defaultdict[Hashable, float] = defaultdict(float)
    numbered: dict[Hashable, Slot] = {}
    uses: defaultdict[Storage, deque[tuple[Operand, Slot]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
    for each in instructions:
        lane, operands = (each.core, each.pipe), each.operands
        if each.pipe == "M" and len(operands) < 3 and slots:  # Its operands went to L0 in the same statement.
            operands = slots[-1].instruction.operands + operands
        # The scalar pipe issues all instructions, so none starts before that has got to it.
        keys = [*each.waits_for.items(), (each.core, "S")]
        awaited = [numbered[key] for key in keys if key in numbered]
        for operand in operands:
            awaited += _dependencies(each, operand, uses[operand.storage], elements)
        cause = max(awaited, key=lambda slot: slot.end, default=None)
        start = max(free[lane], cause.end if cause else 0)
        busy, latency = costs.of(each, operands)
        slots.append(slot := Slot(each, start, busy, start + latency, start - free[lane], cause and cause.instruction))
        free[lane] = start + busy
        numbered[lane, each.number] = numbered[lane] = slot
        # L0 holds only a slice of a product's operands, so their buffers are in use until the product ends.
        for operand in operands:
            uses[operand.storage].append((operand, slot))
    return slots


def _dependencies(
    instruction: Instruction, operand: Operand, uses: deque[tuple[Operand, Slot]], elements: Mapping[str, int]
) -> Iterator[Slot]:
    """A read waits for its data. Where the compiler sets the flags, a write waits until a version is free."""
    dialect = instruction.core.launch.dialect
    awaits_readers = operand.direction & WRITE and not dialect.checks_pipes
    is_by_buffer = dialect.orders_whole_buffers and not dialect.checks_pipes and operand.buffer.scope != "global"
    declared = dtypes.count_in(operand.storage.size, dtypes.numpy(operand.buffer.dtype))
    spare = 0 if operand.direction & READ else max(round(elements.get(operand.buffer.name, 0) / declared) - 1, 0)
    for earlier, slot in reversed(uses):
        if not is_by_buffer and (earlier.span.start >= operand.span.stop or operand.span.start >= earlier.span.stop):
            continue
        if (operand.direction & READ and earlier.direction & WRITE) or (awaits_readers and not spare):
            yield slot
        if spare and earlier.direction == WRITE and slot.instruction.location == instruction.location:
            spare -= 1
