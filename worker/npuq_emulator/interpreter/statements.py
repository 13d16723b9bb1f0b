"""Runs statements on one core, as a coroutine that yields whenever the core must wait."""

import math
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import access, ir, loops, scheduler
from npuq_emulator.interpreter.core import Block, Core, Steps, Wait
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.lanes import Affine, Axis
from npuq_emulator.interpreter.sync.hazards import History
from npuq_emulator.interpreter.sync.vector_clock import join

VECTOR_BLOCKS = ("SIMD_VF", "SIMT_VF")
_MOST_BLOCKS = 65_535


def run(core: Core, stmt: Any) -> Steps:
    body: tuple[Any, ...] = stmt.body if type(stmt) is ir.Seq else (stmt,)
    for each in body:
        core.location = each.location
        kind = type(each)
        if kind is ir.Bind:
            core.env[each.var] = core.eval(each.value)
        elif kind is ir.Store:
            access.store(core, each.buffer, each.indices, core.eval(each.value))
        elif kind is ir.Evaluate:
            operation = core.operations[each.call.name]
            if core.axes and not operation.lanewise:
                loops.require_collective(core, each.call.name)
            if operation.pipe:
                core.pipes.issue(operation.pipe)
            result = operation.run(core, each.call)
            if type(result) is GeneratorType:
                yield from result
        else:
            yield from _COMPOUND[kind](core, each)


def _if(core: Core, stmt: ir.If) -> Steps:
    condition = core.eval(stmt.condition)
    if not isinstance(condition, np.ndarray):
        if branch := stmt.then if condition else stmt.otherwise:
            yield from run(core, branch)
        return
    yield from loops.masked(core, condition.astype(bool), run(core, stmt.then))
    if stmt.otherwise:
        yield from loops.masked(core, ~condition.astype(bool), run(core, stmt.otherwise))


def _scope(core: Core, stmt: ir.Scope) -> Steps:
    for buffer in stmt.buffers:
        core.memory.pop(buffer, None)
    return _vector_block(core, stmt) if stmt.name in VECTOR_BLOCKS else run(core, stmt.body)


def _vector_block(core: Core, stmt: ir.Scope) -> Steps:
    pipes, was_inside = core.pipes, core.pipes.in_vector_block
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
        _run_grid(core, nest)
    elif family == "threadIdx" and not core.axes:
        yield from _run_threads(core, nest)
    else:
        raise Unsupported(f"a binding of {stmt.tag} here")


def _split(index: Any, nest: list[ir.Thread], extents: list[int]) -> dict[ir.Var, Any]:
    """The first of the nest varies fastest."""
    values = {}
    for thread, extent in zip(nest, extents, strict=True):
        index, values[thread.var] = divmod(index, extent)
    return values


def _run_grid(host: Core, nest: list[ir.Thread]) -> None:
    launch, extents = host.launch, [host.integer(thread.extent) for thread in nest]
    if (count := math.prod(extents)) > _MOST_BLOCKS:
        message = f"The kernel is launched with {count:,} blocks, and the runtime takes at most {_MOST_BLOCKS:,}."
        raise Fault(Code.TOO_MANY_BLOCKS, f"{message} Let each block loop over several tiles.", "runtime_error")
    launch.grid += 1
    launch.history = History()
    launch.blocks = [Block(launch, i, host.env | _split(i, nest, extents)) for i in range(count)]
    programs = [each for block in launch.blocks for each in launch.dialect.plan(block, nest[-1].body)]
    scheduler.run({core: run(core, program) for core, program in programs})


def _run_threads(core: Core, nest: list[ir.Thread]) -> Steps:
    """SIMT threads go through each statement together."""
    extents = [core.integer(thread.extent) for thread in nest]
    count = math.prod(extents)
    core.env |= _split(np.arange(count, dtype=np.int32), nest, extents)
    for thread, extent in zip(nest, extents, strict=True):
        if extent in (1, count):
            core.env[thread.var] = 0 if extent == 1 else Affine(0, {0: (1, count)})
    core.axes = (Axis("thread", count),)
    yield from run(core, nest[-1].body)
    core.axes = ()


def _on_cube(core: Core, stmt: ir.OnCube) -> Steps:
    block, cube = core.block, core.block.cube
    assert cube is not None
    block.arrived += 1
    if block.arrived % len(block.vectors):
        ticket = block.arrived
        yield Wait(lambda: block.served >= ticket, "the cube core", implicit=True)
        return
    for vector in block.vectors:
        join(cube.clock, vector.release())
    cube.env, cube.registers, cube.modes = core.env, core.registers, core.modes
    core.stand_in = cube
    yield from run(cube, stmt.body)
    core.stand_in = None
    done = cube.release()
    for vector in block.vectors:
        join(vector.clock, done)
    block.served = block.arrived


_COMPOUND: dict[type, Callable[[Core, Any], Steps]] = {
    ir.Seq: run,
    ir.If: _if,
    ir.For: lambda core, stmt: loops.run_for(core, stmt, run),
    ir.While: lambda core, stmt: loops.run_while(core, stmt, run),
    ir.Scope: _scope,
    ir.Thread: _thread,
    ir.OnCube: _on_cube,
}
