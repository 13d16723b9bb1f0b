"""Runs the iterations of a long loop over small tiles as a group of blocks, each with its own copy of the scratch.

That is a guess that no iteration needs what another left behind. A byte of scratch must be written before it is read,
and writes to tensors are put off until the guess has held.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from npuq_emulator.interpreter import access, dtypes, ir, lanes, memory, registers
from npuq_emulator.interpreter.core import Block, Core, Steps, Wait, Watch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.instructions import MOST
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.memory import Storage, Window
from npuq_emulator.interpreter.operations import LEAVING
from npuq_emulator.interpreter.undo_log import UndoLog

Iteration = Callable[[Core], Steps]

LEAST_STATEMENTS = 1000
"""In all iterations together."""
_MOST_SCRATCH_BYTES = 32 << 10
_BYTES = 16 << 20
"""Of all copies."""


class _Survey(NamedTuple):
    statements: int
    scratch: dict[ir.Buffer, bool]
    """The on-chip buffers, and whether the loop writes to each."""
    bytes: int


class _Marks(Watch):
    """For each buffer that the loop writes to, the bytes that each iteration has written."""

    def __init__(self) -> None:
        self.of: dict[Storage, Array] = {}
        self._written: list[tuple[Window, Array, Any]] = []
        """An operation may take its target before its sources, so these count only once it is over."""

    def after(self, core: Core, stmt: ir.Stmt) -> None:
        while self._written:
            window, marks, dtype = self._written.pop()
            window.put(-1, marks, dtype)

    def access(self, core: Core, window: Window, direction: int) -> None:
        if (marks := self.of.get(window.view.storage)) is None:
            return
        window = window.whole_bytes()
        if core.mask is not None and core.is_by_block(core.mask):  # Idle blocks go through the motions.
            step = window.view.storage.data.size // core.block.count // window.view.dtype.itemsize
            window = window.picked(core.mask[window.offsets() // step])
        dtype = np.dtype(f"i{window.view.dtype.itemsize}")
        if direction & ir.READ and not (window.get(marks, dtype) == -1).all():
            raise Unsupported("an iteration that reads what an earlier one wrote")
        if direction & ir.WRITE:
            self._written.append((window, marks, dtype))


def run(core: Core, loop: ir.For, counters: range, iteration: Iteration) -> Generator[Wait, None, int]:
    """Returns how many iterations are done."""
    if not (size := _most_at_once(core, loop, len(counters))):
        return 0
    for done in range(0, len(counters), size):
        if len(some := counters[done : done + size]) < 2:
            return done
        if not (spread := _tried(core, loop, some, iteration)):
            core.launch.dependent_loops.add(loop)
            return done
        # Iterations that are independent can run twice. These few show the hazards of all.
        for index in sorted({0, 1, len(some) - 1, *spread.block.path.distinct()}) if core.pipes.is_checked else ():
            core.env[loop.var] = some[index]
            yield from iteration(core)
        _commit(core, spread, len(some))
    return len(counters)


def _most_at_once(core: Core, loop: ir.For, count: int) -> int:
    launch = core.launch
    if core.kind != "vector" or core.inner_axes or core.pipes.in_vector_block or launch.watch or count < 2:
        return 0
    if loop in launch.dependent_loops or not (survey := _survey(loop)) or survey.statements * count < LEAST_STATEMENTS:
        return 0
    if not all(core.operations[name].blockwise for name in launch.calls) or core.modes.atomic:
        return 0
    if any(buffer.scope.startswith(launch.dialect.shared_scopes) for buffer in survey.scratch):
        return 0
    if core.recorder and survey.statements * count <= MOST:
        return 0
    if core.recorder:
        core.recorder = launch.instructions = None  # It would be too long for a timeline.
    most = _BYTES // survey.bytes // core.block.count
    return math.ceil(count / math.ceil(count / most)) if most > 1 else 0


@lru_cache(maxsize=1024)
def _survey(loop: ir.For) -> _Survey | None:
    directions: defaultdict[ir.Buffer, int] = defaultdict(int)
    for node in ir.walk(loop.body):
        if isinstance(node, ir.Load | ir.Store | ir.Region):
            written = ir.WRITE if isinstance(node, ir.Store) else ir.READ
            directions[node.buffer.owner] |= node.direction if isinstance(node, ir.Region) else written
        elif isinstance(node, ir.Call) and node.name in LEAVING:
            return None
        elif isinstance(node, ir.Call) and node.name in ("tl.access_ptr", "tirx.address_of"):
            directions[node.args[0].buffer.owner] |= ir.WRITE
    scratch, size = {}, 1
    for buffer, direction in directions.items():
        is_updated = buffer.scope == "global" and direction == ir.READ | ir.WRITE
        if buffer.address or is_updated:
            return None
        if buffer.scope not in ("global", "local.var"):
            if not (shape := ir.constants(buffer.shape)) or buffer.scope == "local":
                return None
            scratch[buffer] = bool(direction & ir.WRITE)
            size += math.prod(shape) * dtypes.numpy(buffer.dtype).itemsize
    if size > _MOST_SCRATCH_BYTES:
        return None
    return _Survey(_statements(loop.body), scratch, size + memory.SLACK * len(scratch))


def _statements(stmt: ir.Stmt) -> int:
    """How many run, as far as the source shows."""
    inner = sum(_statements(each) for each in ir.children(stmt) if isinstance(each, ir.Stmt))
    if isinstance(stmt, ir.For) and stmt.kind == "serial":
        return inner * int(max(ir.constants((stmt.extent,)) or [2]))
    return inner or 1


def _tried(core: Core, loop: ir.For, counters: range, iteration: Iteration) -> Core | None:
    """A core that has run those iterations, if they prove to be independent. Its blocks vary fastest."""
    survey, count, blocks = _survey(loop), len(counters), core.block.count
    assert survey

    def repeated(value: Any) -> Any:
        value = value.array() if isinstance(value, Affine) else value
        return np.tile(value, count) if blocks > 1 and np.shape(value) == (blocks,) else value

    env = {var: repeated(value) for var, value in core.env.items() if not isinstance(value, tuple)}
    spread = Core(Block(core.launch, -1, env, count * blocks), core.kind, core.sid, core.name)
    spread.env[loop.var] = np.repeat(np.array(counters, dtypes.numpy(loop.var.dtype)), blocks)
    spread.registers = {key: repeated(value) for key, value in core.registers.items() if not isinstance(value, tuple)}
    spread.mask, spread.modes, spread.clock = repeated(core.mask), replace(core.modes), core.clock
    spread.put_off, spread.watch = [], (marks := _Marks())
    spread.undo_logs.append(log := UndoLog(spread, on_trial=False))
    outer_marks = core.watch.of if isinstance(core.watch, _Marks) else {}
    for buffer, is_written in survey.scratch.items():
        own = core.view(buffer).storage
        spread.memory[buffer] = copies = Storage(np.tile(own.data, count), own.size, copies=count * blocks)
        if is_written or own in outer_marks:
            marks.of[copies] = np.zeros_like(copies.data) if is_written else np.tile(outer_marks[own], count)
    findings = dict(core.launch.findings)
    try:
        has_ended = next(iteration(spread), None) is None
        spread.pipes.finish()
    except Fault:
        has_ended = False
    for key in log.inherited:
        registers.get(core, key)  # A loop around this one may carry it.
    spread.put_off = [_by_iteration(each, count, core.shape) for each in spread.put_off]
    if has_ended and not log.leaves_variables_open and core.launch.findings == findings and _are_apart(spread.put_off):
        return spread
    core.launch.findings = findings
    return None


def _by_iteration(write: access.Scatter, count: int, blocks: tuple[int, ...]) -> access.Scatter:
    """With one offset for each element, and the iterations as an axis of their own."""
    each_lane = lanes.followed_by(np.ones(count * math.prod(blocks), bool), write.depth)
    parts = np.broadcast_arrays(write.window.offsets(), write.values, lanes.both(write.mask, each_lane))
    shape, at = parts[0].shape, parts[0].ndim - write.depth - 1
    offsets, values, mask = (each.reshape(*shape[:at], count, *blocks, *shape[at + 1 :]) for each in parts)
    return write._replace(window=Window.at(write.window.view, offsets), values=values, mask=mask)


def _are_apart(writes: list[access.Scatter]) -> bool:
    cells: defaultdict[Storage, list[Array]] = defaultdict(list)
    for each in writes:
        cells[each.window.view.storage].append(each.window.offset[each.mask])
    is_retyped = any(each.window.view.buffer.base for each in writes)
    return not is_retyped and all(np.unique(np.concatenate(e)).size == sum(map(len, e)) for e in cells.values())


def _commit(core: Core, spread: Core, count: int) -> None:
    blocks = core.block.count
    assert isinstance(spread.watch, _Marks)
    for buffer, copies in spread.memory.items():
        if (marks := spread.watch.of.get(copies)) is None:
            continue
        own = core.view(buffer).storage
        written, values = (each.reshape(count, blocks, -1)[::-1, :, : own.size] for each in (marks, copies.data))
        latest = np.take_along_axis(values, written.argmax(0)[None], 0)[0]
        np.copyto(own.data.reshape(blocks, -1)[:, : own.size], latest, where=written.any(0))
        if isinstance(core.watch, _Marks) and own in core.watch.of:
            core.watch.of[own].reshape(blocks, -1)[:, : own.size] |= written.max(0)
    for key in spread.undo_logs[0].assigned:
        value = spread.registers[key]
        value = value.array() if isinstance(value, Affine) else value
        last = np.broadcast_to(value, count * blocks)[-blocks:].reshape(core.shape)
        registers.put(core, key, access.plain(last))
    for turn, taken in spread.block.path.turns.items():
        core.block.path.note(turn, taken.reshape(count, blocks))
    with core.unobserved():
        for window, values, mask, depth, core.location in spread.put_off or ():
            access.scatter(core, window, values, mask, depth)
