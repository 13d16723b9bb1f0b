"""Runs statements on one core, as a coroutine that yields whenever the core must wait."""

import math
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import numpy as np

from npuq_emulator.interpreter import access, grid, ir, loops, registers
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.lanes import Axis, Diverges

VECTOR_BLOCKS = ("SIMD_VF", "SIMT_VF")


def run(core: Core, stmt: Any) -> Steps:
    body: tuple[Any, ...] = stmt.body if type(stmt) is ir.Seq else (stmt,)
    watch = core.watch
    for each in body:
        core.location = each.location
        if watch:
            watch.before(core, each)
        kind = type(each)
        if kind is ir.Bind:
            core.env[each.var] = core.eval(each.value)
        elif kind is ir.Store:
            access.store(core, each.buffer, each.indices, core.eval(each.value))
        elif kind is ir.Evaluate:
            core.operation = each.call.name
            operation = core.operations[core.operation]
            if operation.pipe:
                core.pipes.issue(operation.pipe)
            is_collective = core.axes and not (operation.lanewise or registers.holds_any(core, each.call))
            result = (_collective if is_collective else operation.run)(core, each.call)
            if type(result) is GeneratorType:
                yield from result
        else:
            yield from _COMPOUND[kind](core, each)
        if watch:
            watch.after(core, each)


def _collective(core: Core, call: ir.Call) -> Steps:
    """A whole-tile operation runs once for all threads, and once for all blocks of a group that agree on its sizes."""
    if not core.is_by_block(core.mask) or any(axis.kind != "thread" for axis in core.inner_axes):
        raise Unsupported(f"{call.name} inside T.Parallel, or in some threads only")
    try:
        with grid.sparing_idle_blocks(core, call):
            result = core.operations[call.name].run(core, call)
            if type(result) is GeneratorType:
                yield from result
    except Diverges as divergence:
        for part in divergence.parts:
            yield from loops.masked(core, part, _collective(core, call))


def _if(core: Core, stmt: ir.If) -> Steps:
    condition = core.eval(stmt.condition)
    if not isinstance(condition, np.ndarray):
        core.note_path((stmt.condition, bool(condition)), True)
        if branch := stmt.then if condition else stmt.otherwise:
            yield from run(core, branch)
        return
    for holds, branch in ((True, stmt.then), (False, stmt.otherwise)):
        core.note_path((stmt.condition, holds), taking := condition.astype(bool) == holds)
        if branch:
            yield from loops.masked(core, taking, run(core, branch))


def _scope(core: Core, stmt: ir.Scope) -> Steps:
    for buffer in stmt.buffers:
        core.memory.pop(buffer, None)
    return _vector_block(core, stmt) if stmt.name in VECTOR_BLOCKS else run(core, stmt.body)


def _vector_block(core: Core, stmt: ir.Scope) -> Steps:
    pipes, was_inside = core.pipes, core.pipes.in_vector_block
    core.operation = "vector block"
    pipes.issue("V")
    pipes.in_vector_block = True
    try:
        yield from run(core, stmt.body)
    finally:
        pipes.in_vector_block = was_inside


def _thread(core: Core, stmt: ir.Thread) -> Steps:
    if stmt.tag == "cthread":
        core.env[stmt.var] = core.sid
        if core.sid < core.integer(stmt.extent):
            yield from run(core, stmt.body)
        return
    family = stmt.tag.partition(".")[0]
    nest = [stmt]
    while isinstance(inner := nest[-1].body, ir.Thread) and inner.tag.startswith(family):
        nest.append(inner)
    if family == "blockIdx" and core.kind == "host":
        grid.run(core, nest, run)
    elif family == "threadIdx" and not core.inner_axes:
        yield from _run_threads(core, nest)
    else:
        raise Unsupported(f"a binding of {stmt.tag} here")


def _run_threads(core: Core, nest: list[ir.Thread]) -> Steps:
    """SIMT threads go through each statement together."""
    outer, extents = core.axes, [core.integer(thread.extent) for thread in nest]
    core.env |= grid.indices(nest, extents, range(math.prod(extents)), axis=len(outer))
    core.axes += (Axis("thread", math.prod(extents)),)
    yield from run(core, nest[-1].body)
    core.axes = outer


_COMPOUND: dict[type, Callable[[Core, Any], Steps]] = {
    ir.Seq: run,
    ir.If: _if,
    ir.For: lambda core, stmt: loops.run_for(core, stmt, run),
    ir.While: lambda core, stmt: loops.run_while(core, stmt, run),
    ir.Scope: _scope,
    ir.Thread: _thread,
}
