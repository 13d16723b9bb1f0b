"""Tiles that pass between a block's cube core and its vector cores. On A2 and A3 they go through global memory."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.faults import Refused
from npuq_emulator.a2.passes.tree import call, calls, constant, is_parallel, memory_of, name_of, regions
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.ir import pruned, sequence

_WORKSPACE = "workspace"
"""The adapter synchronises the cores around a tensor only if its name has this in it."""
_ZERO = constant(0)


def stage_copies(body: ir.Stmt) -> ir.Stmt:
    """Split each copy from L0C to UB, or from UB to L1: a store where it stands, and a load before its first reader."""
    stores: dict[ir.Stmt, ir.Stmt] = {}
    loads: dict[ir.Buffer, ir.Evaluate] = {}
    for copy in calls(body, "copy"):
        source, target = regions(copy)
        if (memory_of(source.buffer), memory_of(target.buffer)) in ((Memory.L0C, Memory.UB), (Memory.UB, Memory.L1)):
            if target.buffer in loads:
                raise Unsupported(f"two copies from another core into {target.buffer.name}", copy.location)
            stores[copy], loads[target.buffer] = _halves(copy)

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if not (isinstance(stmt, ir.Evaluate | ir.Store | ir.Bind) or is_parallel(stmt)):
            return pruned(stmt, visit)
        needed = [loads.pop(buffer) for buffer in dict.fromkeys(_read_by(stmt)) if buffer in loads]
        return sequence(*needed, stores.get(stmt, stmt))

    return visit(body) if stores else body


def _halves(copy: ir.Evaluate) -> tuple[ir.Evaluate, ir.Evaluate]:
    source, target, *options = copy.call.args
    to_cube = memory_of(target.buffer) is Memory.L1
    shape = (target if to_cube else source).buffer.shape[-2:]
    name = f"{_WORKSPACE} for {target.buffer.name}"
    stage = ir.Buffer(
        name, target.buffer.dtype, Memory.HANDOVER.value, shape, (), _ZERO, copy.location, is_written=True
    )
    whole = ir.Region("handle", stage, (_ZERO, _ZERO), shape)
    written = replace(whole, direction=ir.WRITE)
    if to_cube:
        # Several stores, such as one for each row, may make up the matrix that one load takes.
        written = replace(written, starts=target.starts[-2:], extents=target.extents[-2:])
        target = replace(target, starts=(*target.starts[:-2], _ZERO, _ZERO))
    return call(copy.location, "copy", source, written, *options), call(copy.location, "copy", whole, target, 0, 0, 0)


def _read_by(stmt: ir.Stmt) -> list[ir.Buffer]:
    if name_of(stmt) in ("place", "alias"):
        return []
    return [
        each.buffer
        for each in ir.walk(stmt)
        if isinstance(each, ir.Load) or (isinstance(each, ir.Region) and each.direction & ir.READ)
    ]


@dataclass
class _Access:
    path: list[ir.Stmt]
    """The loops around a transfer, from the outermost, and then the transfer itself."""
    writes: bool

    def repeats(self) -> list[tuple[int, list[ir.Expr]]]:
        """How often each statement of the path starts: a number, times the extents that are not known yet."""
        extents = [loop.extent for loop in self.path if isinstance(loop, ir.For)]
        return [
            (
                math.prod(each.value for each in extents[:depth] if isinstance(each, ir.Const)),
                [each for each in extents[:depth] if not isinstance(each, ir.Const)],
            )
            for depth in range(len(self.path))
        ]


def synchronise(cube: ir.Stmt, vector: ir.Stmt) -> tuple[ir.Stmt, ir.Stmt]:
    """Pair the two sides' accesses to each workspace in order; the writer sets a flag, and the reader waits for it."""
    before: defaultdict[ir.Stmt, list[ir.Stmt]] = defaultdict(list)
    after: defaultdict[ir.Stmt, list[ir.Stmt]] = defaultdict(list)
    on_cube, on_vector = _accesses(cube), _accesses(vector)
    for workspace, accesses in on_cube.items():
        if [not access.writes for access in accesses] != [access.writes for access in on_vector[workspace]]:
            message = (
                f"Automatic synchronisation needs each write of `{workspace.name}` to meet one read by the other side."
            )
            raise Refused(message, accesses[0].path[-1].location)
        for number, pair in enumerate(zip(accesses, on_vector[workspace], strict=True)):
            flag = f"write {number + 1} of `{workspace.name}`"
            for access, stmt, pipe in zip(pair, _equally_often(*pair), ("FIX", "MTE3"), strict=True):
                if access.writes:
                    after[stmt].append(call(stmt.location, "set_cross_flag", pipe, flag, 2))
                else:
                    before[stmt].append(call(stmt.location, "wait_cross_flag", flag))

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        return sequence(*before[stmt], pruned(stmt, visit), *after[stmt])

    return visit(cube), visit(vector)


def _equally_often(one: _Access, other: _Access) -> tuple[ir.Stmt, ir.Stmt]:
    """The innermost statements around the two accesses that run as often as each other."""
    return [
        (this, that)
        for this, count in zip(one.path, one.repeats(), strict=True)
        for that, other_count in zip(other.path, other.repeats(), strict=True)
        if count == other_count
    ][-1]


def _accesses(program: ir.Stmt) -> defaultdict[ir.Buffer, list[_Access]]:
    found: defaultdict[ir.Buffer, list[_Access]] = defaultdict(list)
    for transfer, loops in _transfers(program, []):
        for position, tile in enumerate(regions(transfer)):
            if memory_of(tile.buffer).unit is None and _WORKSPACE in tile.buffer.name:
                found[tile.buffer].append(_Access([*loops, transfer], writes=position == 1))
    return found


def _transfers(stmt: ir.Stmt, loops: list[ir.For]) -> Iterator[tuple[ir.Evaluate, list[ir.For]]]:
    if isinstance(stmt, ir.Evaluate) and name_of(stmt) in ("copy", "atomic_add"):
        yield stmt, loops
    for child in ir.children(stmt):
        if isinstance(child, ir.Stmt):
            yield from _transfers(child, [*loops, stmt] if isinstance(stmt, ir.For) else loops)
