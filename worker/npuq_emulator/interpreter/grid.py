"""Runs the blocks of a `T.Kernel`.

Where the kernel allows, all but the first and the last run in groups, as lanes, so that a statement is interpreted once
for many blocks. That is a guess that they are independent. At any fault it is taken back, and they run one by one.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import dtypes, ir, lanes, memory, scheduler
from npuq_emulator.interpreter.core import Block, Core, Launch
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.loops import Run

_MOST_BLOCKS = 65_535
_SMALLEST_GROUP = 4
GROUP_BYTES = 8 << 20
"""Of on-chip memory, over all blocks of a group. With more, the work no longer fits the CPU's cache."""


def run(host: Core, nest: list[ir.Thread], run_statement: Run) -> None:
    launch, extents, body = host.launch, [host.integer(thread.extent) for thread in nest], nest[-1].body
    if (count := math.prod(extents)) > _MOST_BLOCKS:
        message = f"The kernel is launched with {count:,} blocks, and the runtime takes at most {_MOST_BLOCKS:,}."
        raise Fault(Code.TOO_MANY_BLOCKS, f"{message} Let each block loop over several tiles.", "runtime_error")

    def run_together(groups: Sequence[range]) -> None:
        launch.blocks = [Block(launch, g.start, host.env | indices(nest, extents, g), len(g)) for g in groups]
        programs = [each for block in launch.blocks for each in launch.dialect.plan(block, body)]
        scheduler.run({core: run_statement(core, program) for core, program in programs})
        for block in launch.blocks:
            launch.paths |= {(launch.grid, block.index + at): path for at, path in block.path.distinct().items()}

    launch.grid += 1
    launch.begin_grid(count)
    order = list(range(count))
    if launch.chosen is not None:
        order = order if launch.has_barrier else sorted(launch.sample)
    elif (size := min(_largest_group(launch, body), count - 2)) >= _SMALLEST_GROUP:
        failed = _run_in_groups(launch, _groups(count, size), run_together)
        if not failed:
            return
        # The blocks that failed go early, so that a real fault is soon found again.
        order = list(dict.fromkeys([0, *failed, *order]))
        launch.instructions = None if launch.instructions is None else []
        launch.begin_grid(count)
    run_together([range(index, index + 1) for index in order])


def indices(nest: list[ir.Thread], extents: list[int], numbers: range, axis: int = 0) -> dict[ir.Var, Any]:
    """The indices of the blocks or threads with those numbers, along that axis. The first varies fastest."""
    counter = numbers.start if len(numbers) == 1 else lanes.Affine(numbers.start, {axis: (1, len(numbers))})
    rest, values = lanes.wide(counter), {}
    for thread, extent in zip(nest, extents, strict=True):
        rest, index = divmod(rest, extent)
        values[thread.var] = 0 if extent == 1 else counter if extent == math.prod(extents) else index
    return values


@contextmanager
def sparing_idle_blocks(core: Core, call: ir.Call) -> Iterator[None]:
    """A tile operation works in every block's on-chip memory. Those that are masked get their contents back."""
    kept = []
    if core.mask is not None:
        if not (operands := _operands(call)):
            raise Unsupported(f"{call.name} in some blocks of a group only")
        for buffer in (buffer for buffer, direction in operands if direction & ir.WRITE):
            is_for_vectors = core.kind == "cube" and buffer.scope in ("shared", "shared.dyn")
            for storage in {each.view(buffer).storage for each in (core.block.vectors if is_for_vectors else [core])}:
                copies = storage.data.reshape(storage.copies, -1)
                kept += [(copies, copies[~core.mask])] if storage.copies > 1 else []
    try:
        yield
    finally:
        for copies, contents in kept:
            copies[~core.mask] = contents


def _operands(call: ir.Call) -> list[tuple[ir.Buffer, int]]:
    pointers = [each.args for each in call.args if isinstance(each, ir.Call) and each.name == "tl.access_ptr"]
    regions = [(each.buffer, each.direction) for each in call.args if isinstance(each, ir.Region)]
    return regions + [(element.buffer, direction.value) for element, _, direction in pointers]


def _groups(count: int, size: int) -> list[range]:
    """The first block and the last run alone: they are the sample."""
    middle = np.array_split(np.arange(1, count - 1), -(-(count - 2) // size))
    return [range(1), *(range(int(each[0]), int(each[-1]) + 1) for each in middle), range(count - 1, count)]


def _run_in_groups(launch: Launch, groups: list[range], run_together: Any) -> range | None:
    """Gives the group that failed, after putting the launch back as it was."""
    findings, tensors = dict(launch.findings), dict(launch.memory)
    written = [storage for buffer, storage in tensors.items() if buffer.is_written]
    saved = [(storage, storage.data.copy(), copy.deepcopy(storage.shadow)) for storage in written]
    for group in groups:
        try:
            run_together([group])
        except Fault:
            launch.findings, launch.memory = findings, tensors
            for storage, data, shadow in saved:
                storage.data[:], storage.shadow = data, shadow
            return group
    return None


def _largest_group(launch: Launch, body: ir.Stmt) -> int:
    dialect, buffers = launch.dialect, _on_chip(body)
    if not all(dialect.operations[name].blockwise for name in launch.calls):
        return 1
    if launch.watch and launch.watch.needs_single_blocks:
        return 1
    size = 1
    for buffer in buffers:
        if buffer.address or not (shape := ir.constants(buffer.shape)):
            return 1
        size += math.prod(shape) * dtypes.numpy(buffer.dtype).itemsize + memory.SLACK
    return GROUP_BYTES // size


@lru_cache(maxsize=256)
def _on_chip(body: ir.Stmt) -> set[ir.Buffer]:
    """Those, and the tensors that are made from pointers, which no copy could be kept of."""
    owners = {buffer.owner for buffer in ir.buffers(body)}
    return {buffer for buffer in owners if buffer.address or buffer.scope not in ("global", "local.var")}
