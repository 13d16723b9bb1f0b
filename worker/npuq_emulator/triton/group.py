"""Runs a group of programs as one. Where they take different turns, each part goes on as a group of its own."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.triton.ttir import Block, Kernel, Operation
from npuq_emulator.triton.values import OPERATIONS, Value, as_numbers, merged, operation, picked, whole_operands

_MOST_PRINTED = 64
"""Lines from one statement, in a launch."""


@dataclass
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    is_ordered: bool
    """Its programs order themselves, by locks, counters or barriers. We do not follow how."""
    allocations: list[Any] = field(default_factory=list)
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    suspicions: dict[Hashable, Finding] = field(default_factory=dict)
    """What would explain a failed check."""
    undefined: str = ""
    """The first place from which poison came."""
    flops: int = 0
    operand_bits: set[int] = field(default_factory=set)
    printed: Counter[SourceLocation | None] = field(default_factory=Counter)

    def name_of(self, program: int) -> str:
        ids = np.unravel_index(program, self.grid, "F")[: 1 + max(np.flatnonzero(np.array(self.grid) > 1), default=0)]
        return f"program {ids[0]}" if len(ids) == 1 else f"program {tuple(map(int, ids))}"


class Group:
    def __init__(self, launch: Launch, programs: Array) -> None:
        self.launch, self.programs = launch, programs
        self.values: dict[str, Value] = {}
        self._inherit: Callable[[str], Value] = self.values.__getitem__

    def of(self, places: Array) -> "Group":
        """Those of its programs. It sees this group's values."""
        part = Group(self.launch, self.programs[places])
        part._inherit = lambda name: picked(self[name], places)
        return part

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self._inherit(name)
        return self.values[name]

    def run(self, region: list[Block], arguments: Sequence[Value] = (), label: str | None = None) -> list[Value]:
        """Gives what the region yields or returns."""
        if not (block := next((each for each in region if label in (None, each.label)), None)):
            return []
        self.values.update(zip(block.arguments, arguments, strict=True))
        *operations, end = block.operations
        for op in operations:
            try:
                if op.name not in OPERATIONS:
                    raise Unsupported(op.name)
                results = OPERATIONS[op.name](self, op, *map(self.__getitem__, op.operands))
            except Fault as fault:
                fault.location = fault.location or op.location
                raise
            self.values.update(zip(op.results, results if isinstance(results, list) else [results], strict=False))
        if end.name == "cf.cond_br":
            split = 1 + end.integers("operandSegmentSizes")[1]
            passed = end.operands[1:split], end.operands[split:]
            return self.branch(
                self[end.operands[0]],
                lambda part, way: part.run(region, [part[each] for each in passed[way]], end.successors[way]),
            )
        values = [self[each] for each in end.operands]
        return self.run(region, values, end.successors[0]) if end.successors else values

    def branch(self, condition: Array, take: Callable[["Group", int], list[Value]]) -> list[Value]:
        """Way 0 is for the programs in which the condition holds."""
        if condition.all() or not condition.any():
            return take(self, int(not condition[0]))
        places = np.flatnonzero(condition), np.flatnonzero(~condition)
        return self._merged([(each, take(self.of(each), way)) for way, each in enumerate(places)])

    def repeat(
        self,
        state: list[Value],
        test: Callable[["Group", list[Value]], list[Value]],
        step: Callable[["Group", list[Value]], list[Value]],
    ) -> list[Value]:
        """`test` gives whether to go on, and then the values for the step or for the end."""
        group, places, ended = self, np.arange(len(self.programs)), list[tuple[Array, list[Value]]]()
        while True:
            goes_on, *state = test(group, state)
            if not goes_on.any():
                return self._merged([*ended, (places, state)]) if ended else state
            if not goes_on.all():
                ended.append((places[~goes_on], [picked(each, ~goes_on) for each in state]))
                places, state = places[goes_on], [picked(each, goes_on) for each in state]
                group = self.of(places)
            state = step(group, state)

    def _merged(self, parts: list[tuple[Array, list[Value]]]) -> list[Value]:
        columns = zip(*([(places, each) for each in values] for places, values in parts), strict=True)
        return [merged(column, len(self.programs)) for column in columns]


@operation("scf.if")
def _if(group: Group, op: Operation, condition: Array) -> list[Value]:
    return group.branch(condition, lambda part, way: part.run(op.regions[way]))


@operation("scf.for")
def _for(group: Group, op: Operation, start: Array, _stop: Array, _stride: Array, *carried: Value) -> list[Value]:
    stop, stride = op.operands[1:3]
    return group.repeat(
        [start, *carried],
        lambda part, state: [state[0] < part[stop], *state],
        lambda part, state: [state[0] + part[stride], *part.run(op.regions[0], state)],
    )[1:]


@operation("scf.while")
def _while(group: Group, op: Operation, *carried: Value) -> list[Value]:
    before, after = op.regions
    return group.repeat(
        list(carried), lambda part, state: part.run(before, state), lambda part, state: part.run(after, state)
    )


@operation("tt.call")
def _call(group: Group, op: Operation, *arguments: Value) -> list[Value]:
    callee = group.launch.kernel.functions[op.attribute("callee")[1:].strip('"')]
    return Group(group.launch, group.programs).run(callee.regions[0], arguments)


@operation("tt.get_program_id")
def _program_id(group: Group, op: Operation) -> Array:
    grid, (axis,) = group.launch.grid, op.integers("axis")
    ids = group.programs // math.prod(grid[:axis]) % grid[axis]
    return np.asarray(ids if ids.min() < ids.max() else ids[:1], np.int32)


@operation("tt.get_num_programs")
def _programs(group: Group, op: Operation) -> Array:
    return np.array([group.launch.grid[op.integers("axis")[0]]], np.int32)


@operation("gpu.barrier", "llvm.intr.assume", "tt.annotation")
def _hint(group: Group, op: Operation, *operands: Value) -> None:
    """It changes no value."""


@operation("tt.custom")
def _custom(group: Group, op: Operation, *operands: Value) -> None:
    """A program's cube and vector work run in its own order here, so a flag between them has nothing to do."""
    if not (name := op.text("op_name")).startswith("sync_block"):
        raise Unsupported(name)
    group.launch.is_ordered |= name == "sync_block_all"


@operation("tt.assert")
def _assert(group: Group, op: Operation, holds: Array) -> None:
    if not (by_program := holds.reshape(len(holds), -1).all(1)).all():
        program = group.launch.name_of(group.programs[by_program.argmin()])
        raise Fault(Code.DEVICE_ASSERT, f"In {program}, an assertion failed: {op.text('message')}", "runtime_error")


@operation("tt.print")
def _print(group: Group, op: Operation, *values: Value) -> None:
    launch = group.launch
    arrays = whole_operands(op, *(as_numbers(each) for each in values)) if values else []
    for place, program in enumerate(group.programs[: max(_MOST_PRINTED - launch.printed[op.location], 0)]):
        print(f"{launch.name_of(program)}:{op.text('prefix')}", *(each[place % len(each)] for each in arrays))
        launch.printed[op.location] += 1
