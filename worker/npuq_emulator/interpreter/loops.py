"""Loops: as lanes where that gives the same result, else one iteration after another."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from npuq_emulator.interpreter import ir, lanes, registers, spreading
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.lanes import Affine, Axis, Diverges
from npuq_emulator.interpreter.memory import Pointer
from npuq_emulator.interpreter.registers import Key
from npuq_emulator.interpreter.sync.paths import LONG_LOOP
from npuq_emulator.interpreter.undo_log import Carried, UndoLog

Run = Callable[[Core, ir.Stmt], Steps]

MAX_LANES = 1 << 20


class _Leave(Exception):
    """Every active lane has left this iteration."""


@dataclass
class LoopNotes:
    """What earlier runs of a serial loop have shown."""

    worth_trying: bool
    pointers: list[Key] = field(default_factory=list)
    """Those that each iteration moves on."""
    proven: set[Hashable] = field(default_factory=set)


def masked(core: Core, condition: Any, steps: Steps) -> Steps:
    outer = core.mask
    mask = lanes.both(outer, condition)
    if not mask.any():
        return
    core.mask = None if mask.all() else mask
    try:
        with suppress(_Leave):
            yield from steps
    finally:
        core.mask = outer
    if core.skipping is not False and not _go_on_without(core, outer, core.skipping):
        raise _Leave


def leave(core: Core, for_good: bool) -> NoReturn:
    """`continue` or `break`, for the active lanes."""
    active = np.True_ if core.mask is None else core.mask
    core.skipping = core.skipping | active
    if for_good:
        core.broken_out = core.broken_out | active
    raise _Leave


def _go_on_without(core: Core, mask: Any, gone: Any) -> bool:
    core.mask = lanes.both(mask, ~gone)
    return bool(core.mask.any())


def _iterate(core: Core, iterations: Iterator[Steps]) -> Steps:
    outer = core.mask, core.skipping, core.broken_out
    core.skipping = core.broken_out = False
    try:
        for steps in iterations:
            with suppress(_Leave):
                yield from steps
            core.mask, core.skipping = outer[0], core.broken_out
            if core.broken_out is not False and not _go_on_without(core, outer[0], core.broken_out):
                return
    finally:
        core.mask, core.skipping, core.broken_out = outer


def run_while(core: Core, loop: ir.While, run: Run) -> Steps:
    def iterations() -> Iterator[Steps]:
        active: Any = True
        for index in itertools.count():
            condition = core.eval(loop.condition)
            core.note_path((loop.condition, min(index, LONG_LOOP)), active & np.logical_not(condition))
            if not np.any(active := lanes.both(core.mask, active & condition)):
                return
            yield masked(core, active, run(core, loop.body)) if np.ndim(active) else run(core, loop.body)

    return _iterate(core, iterations())


def run_for(core: Core, loop: ir.For, run: Run) -> Steps:
    start, extent, step = core.eval(loop.start), core.eval(loop.extent), core.integer(loop.step)
    if step <= 0:
        raise Unsupported("a loop whose step is not positive")
    if not isinstance(extent, int):
        extent = core.by_block(extent) if core.is_by_block(extent) else lanes.wide(extent)
    count, first = -(-extent // step), 0
    if loop.kind == "parallel" and isinstance(count, int):
        if count > 0:
            yield from _parallel(core, loop, run, start, count, step)
        return
    if loop.kind == "parallel" and core.is_by_block(count):
        for part in Diverges(count).parts:
            yield from masked(core, part, run_for(core, loop, run))
        return
    for length in () if type(loop.extent) is ir.Const else range(LONG_LOOP + 1):
        core.note_path((loop.var, length), np.clip(count, 0, LONG_LOOP) == length)
    if isinstance(count, int) and count > 1 and count * math.prod(core.shape) <= MAX_LANES:
        first = yield from _try_as_lanes(core, loop, run, start, count, step)
    if isinstance(count, int) and isinstance(start, int) and not first:
        counters = range(start, start + count * step, step)
        first = yield from spreading.run(core, loop, counters, lambda each: run(each, loop.body))

    def iterations() -> Iterator[Steps]:
        """Each lane may have its own number of them."""
        most = count if isinstance(count, int) else np.where(True if core.mask is None else core.mask, count, 0).max()
        done, span = outer_share
        for index in range(first, most):
            core.share = (done + span * index / most, span / most)
            core.launch.progress.note(core.share[0] * core.block.count)
            core.env[loop.var] = start + index * step if isinstance(start, int) else lanes.add(start, index * step)
            yield run(core, loop.body) if isinstance(count, int) else masked(core, index < count, run(core, loop.body))

    outer_share = core.share
    yield from _iterate(core, iterations())
    core.share = outer_share


def _counter(core: Core, start: Any, count: int, step: int) -> Any:
    """The loop variable, along the newest axis."""
    return lanes.add(start, Affine(0, {len(core.axes) - 1: (step, count)}))


def as_one_thread(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """For work that the threads share out, instead of each doing it all."""
    return tuple(Axis("thread", 1) if axis.kind == "thread" else axis for axis in axes)


def _parallel(core: Core, loop: ir.For, run: Run, start: Any, count: int, step: int) -> Steps:
    outer = core.axes
    if [axis.kind for axis in core.inner_axes] == ["thread"] and not core.is_by_block(core.mask):
        raise Unsupported("T.Parallel in some threads only")
    core.axes = (*as_one_thread(outer), Axis("parallel", count))
    core.env[loop.var] = _counter(core, start, count, step)
    core.undo_logs.append(log := UndoLog(core, on_trial=False))
    try:
        yield from run(core, loop.body)
    except _Leave:
        raise Unsupported("break or continue in T.Parallel") from None
    finally:
        core.undo_logs.pop()
        core.axes = outer
    log.commit(core)


def _try_as_lanes(core: Core, loop: ir.For, run: Run, start: Any, count: int, step: int) -> Any:
    """Returns how many iterations are done."""
    key = (loop, len(core.inner_axes))
    if key not in core.launch.loops:
        core.launch.loops[key] = LoopNotes(_is_lanewise(core, loop.body))
    notes = core.launch.loops[key]
    done = 0
    while notes.worth_trying and count - done > 1:
        strides: dict[Key, Any] = {}
        if notes.pointers:
            # One iteration on its own shows how far each pointer moves.
            before = {pointer: registers.get(core, pointer).address for pointer in notes.pointers}
            core.env[loop.var] = lanes.add(start, done * step)
            yield from run(core, loop.body)
            done += 1
            strides = {each: _distance(before[each], core.registers[each].address) for each in before}
        try:
            if (yield from _trial(core, loop, run, lanes.add(start, done * step), count - done, step, strides, notes)):
                return count
            notes.worth_trying = False
        except Carried as carried:
            movable = isinstance(core.registers.get(carried.key), Pointer) and carried.key not in notes.pointers
            notes.worth_trying = movable
            notes.pointers.append(carried.key)
        except Fault:
            notes.worth_trying = False
    return done


def _trial(
    core: Core, loop: ir.For, run: Run, start: Any, count: int, step: int, strides: dict[Key, Any], notes: LoopNotes
) -> Any:
    """Run all iterations at once, and take them back unless that proves right. Returns whether it did."""
    if None in strides.values():
        return False
    outer, kept = core.axes, False
    core.axes += (Axis("serial", count),)
    core.env[loop.var] = _counter(core, start, count, step)
    core.undo_logs.append(log := UndoLog(core, on_trial=True))
    try:
        entry = {key: core.registers[key].moved(_counter(core, 0, count, stride)) for key, stride in strides.items()}
        for key, pointer in entry.items():
            registers.put(core, key, pointer)
        yield from run(core, loop.body)
        steady = all(_moves_by(strides[key], entry[key], core.registers[key], len(outer)) for key in entry)
        kept = steady and log.independent(notes.proven)
    finally:
        core.undo_logs.pop()
        core.axes = outer
        (log.commit if kept else log.undo)(core)
    return kept


def _moves_by(stride: int, before: Pointer, after: Pointer, axis: int) -> bool:
    """Whether each iteration leaves the pointer where the next was guessed to find it. The last may do as it likes."""
    distances = lanes.wide(lanes.add(after.address, lanes.multiply(before.address, -1)))
    return bool(np.all((distances[:-1] if np.ndim(distances) > axis and len(distances) > 1 else distances) == stride))


def _distance(before: Any, after: Any) -> int | None:
    """If it is the same in every lane."""
    low, high = lanes.bounds(lanes.add(after, lanes.multiply(before, -1)))
    return low if low == high else None


def _is_lanewise(core: Core, body: ir.Stmt) -> bool:
    for node in ir.walk(body):
        if isinstance(node, ir.While | ir.Thread) or (isinstance(node, ir.Scope) and node.buffers):
            return False
        if isinstance(node, ir.Call):
            operation = core.operations[node.name]
            if not (operation.lanewise and operation.repeatable):
                return False
    return True
