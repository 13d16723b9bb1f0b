"""How many cycles an instruction takes. docs/tuning.md gives the source of each figure."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npuq_base import chips
from npuq_base.findings import SourceLocation
from npuq_emulator.interpreter.instructions import Instruction, Operand

_BYTES_PER_CYCLE = {
    "a2": {"cube MTE2": 110, "vector MTE2": 74, "vector MTE3": 50, "cube MTE1": 256, "cube FIX": 86},
    "950": {"cube MTE2": 100, "vector MTE2": 50, "vector MTE3": 57, "cube MTE1": 256, "cube FIX": 128},
}
_REPEAT_BYTES = 256
_CYCLES_PER_REPEAT = {
    **dict.fromkeys(["exp", "ln", "sqrt", "div", "reduce_sum", "reduce_max", "reduce_min"], 2),
    **dict.fromkeys(["sigmoid", "silu", "sin", "cos", "pow", "sort", "sort32", "merge_sort", "topk", "gather"], 8),
}
_VECTOR_START, _VECTOR_FINISH = 14, 18
_TRANSFER_START = 200
_SCALAR_ACCESS = 10


class Cost(NamedTuple):
    busy: float
    """Until its pipe can start the next."""
    latency: float
    """Until its result is there."""


class Task(NamedTuple):
    """A copy, a product or a vector block of a 950 kernel, with TileLang's estimate of it."""

    location: SourceLocation | None
    buffers: frozenset[str]
    busy: int
    latency: int


class Costs:
    def __init__(self, soc: str, tasks: Sequence[Task]) -> None:
        self._rates = _BYTES_PER_CYCLE["950" if chips.family_of(soc) is chips.ASCEND_950 else "a2"]
        self._tasks = tasks
        self._estimated: dict[tuple[SourceLocation | None, frozenset[str]], Cost | None] = {}

    def of(self, instruction: Instruction, operands: list[Operand]) -> Cost:
        """`operands` are those of its whole statement."""
        pipe, own = instruction.pipe, instruction.operands
        is_part = pipe == "S" or (pipe == "MTE1" and "gemm" in instruction.name)
        if not is_part and (cost := self._by_tilelang(instruction, operands)):
            return cost
        if pipe == "S":
            cycles: float = _SCALAR_ACCESS * max((each.elements for each in own), default=0)
            return Cost(cycles, cycles)
        if pipe == "M":
            products = math.sqrt(math.prod(each.elements for each in (*operands[:2], operands[-1])))
            # Unless the kernel asks for HF32, float32 takes twice as long as its width explains.
            cycles = 2 * products / chips.cube_operations(operands[0].bits) * (2 if operands[0].bits == 32 else 1)
            return Cost(cycles, cycles)
        largest = max((each.bytes for each in own), default=0)
        if pipe == "V":
            moved = sum(each.bytes for each in own) if instruction.name == "vector block" else largest
            cycles = math.ceil(moved / _REPEAT_BYTES) * _CYCLES_PER_REPEAT.get(instruction.name.rpartition(".")[2], 1)
            return Cost(_VECTOR_START + cycles, _VECTOR_START + cycles + _VECTOR_FINISH)
        moved = sum(each.bytes for each in own) if is_part else largest
        cycles = moved / self._rates.get(f"{instruction.core.kind} {pipe}", _REPEAT_BYTES)
        return Cost(cycles, cycles + _TRANSFER_START * (pipe != "MTE1"))

    def _by_tilelang(self, instruction: Instruction, operands: list[Operand]) -> Cost | None:
        key = location, names = instruction.location, frozenset(each.buffer.name for each in operands)
        if key not in self._estimated:
            fitting = [task for task in self._tasks if task.location == location]
            best = max(fitting, key=lambda task: len(names & task.buffers), default=None)
            self._estimated[key] = best and Cost(best.busy, best.latency)
        return self._estimated[key]
