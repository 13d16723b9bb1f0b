"""Cross-core flags. Each core counts the signals that it has been sent, per flag; a wait takes one."""

from collections import defaultdict, deque

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import lanes
from npuq_emulator.interpreter.core import Core, Signal, Steps, Wait
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.sync.vector_clock import join

ALL_BLOCKS, BOTH_VECTORS, CUBE_AND_VECTORS, CUBE_AND_ONE_VECTOR = 0, 1, 2, 4
FLAGS = 16
"""Between the cube and one vector core, the cube adds this to the flags that concern the second."""
MOST_PENDING = 15


def set_flag(core: Core, mode: int, pipe: str, flag: int | str) -> None:
    """A flag that the compiler adds has a description for its id."""
    block = core.block
    cube = [block.cube] if block.cube else []
    ids = 2 * FLAGS if mode == CUBE_AND_ONE_VECTOR and core.kind == "cube" else FLAGS
    if isinstance(flag, int) and not 0 <= flag < ids:
        message = f"Cross-core flags have the ids 0 to {ids - 1}. The chip takes {flag} for {flag % ids}."
        core.warn(Code.FLAG_OUT_OF_RANGE, message)
    if mode == ALL_BLOCKS:
        peers = [each for each in everyone(core) if each.kind == core.kind]
        signal(core, pipe, peers, peers, flag)
    elif mode == BOTH_VECTORS:
        signal(core, pipe, block.vectors, block.vectors, flag)
    elif mode == CUBE_AND_VECTORS:
        signal(core, pipe, *((cube, block.vectors) if core.kind == "cube" else (block.vectors, cube)), flag)
    elif mode == CUBE_AND_ONE_VECTOR and core.kind == "cube":
        sid, flag = divmod(int(flag), FLAGS)
        signal(core, pipe, cube, block.vectors[sid : sid + 1], flag)
    elif mode == CUBE_AND_ONE_VECTOR:
        signal(core, pipe, [core], cube, int(flag) + core.sid * FLAGS)
    else:
        raise Unsupported(f"cross-core mode {mode}")


def everyone(core: Core) -> list[Core]:
    """The cores of all blocks. They can meet only if the chip runs them all at once."""
    launch = core.launch
    at_once = launch.cube_cores * (2 if core.block.is_one_vector_core else 1)
    if launch.block_count > at_once:
        message = (
            f"Deadlock: this barrier waits for all {launch.block_count} blocks, but the chip runs {at_once} at once, "
            f"and starts no other until one ends. Launch at most {at_once} blocks, and loop over the rest of the work."
        )
        raise Fault(Code.DEADLOCK, message)
    launch.has_barrier = True
    if len(launch.blocks) < launch.block_count:
        raise Unsupported("a barrier between blocks that run in groups")
    return [each for block in launch.blocks for each in (block.cube, *block.vectors) if each]


def signal(core: Core, pipe: str, senders: list[Core], receivers: list[Core], flag: int | str) -> None:
    """Once every sender has set the flag, each receiver gets one signal."""
    if core.put_off is not None:
        raise Unsupported("a cross-core flag in a loop that is spread")
    key = (senders[0], len(senders), tuple(receivers[:1]), flag)
    pending = core.launch.signals.setdefault(key, defaultdict(deque))
    pending[core].append(Signal(core.release(), core.pipes.completed(pipe), core.mask))
    if not all(pending[sender] for sender in senders):
        return
    known = Signal({}, {}, core.mask)
    for sender in senders:
        sent = pending[sender].popleft()
        if not (lanes.covers(sent.blocks, core.mask) and lanes.covers(core.mask, sent.blocks)):
            raise Unsupported("a flag that its senders set in different blocks of a group")
        join(known.cores, sent.cores)
        join(known.pipes, sent.pipes)
    for receiver in receivers:
        receiver.flags[flag].append(known)


def wait_flag(core: Core, pipe: str, flag: int | str) -> Steps:
    """Each active block takes the oldest signal that was sent in it."""
    signals, waiting = core.flags[flag], np.True_ if core.mask is None else core.mask

    def oldest() -> int | None:
        return next((at for at, each in enumerate(signals) if lanes.both(each.blocks, waiting).any()), None)

    while waiting.any():
        while (at := oldest()) is None:
            yield Wait(lambda: oldest() is not None, flag if isinstance(flag, str) else f"cross-core flag {flag}")
        known = signals[at]
        join(core.clock, known.cores)
        if core.pipes.is_checked:
            core.pipes.hold(pipe, known.pipes)
        sent = np.True_ if known.blocks is None else known.blocks
        if (left := sent & ~waiting).any():
            signals[at] = known._replace(blocks=left)
        else:
            del signals[at]
        waiting = waiting & ~sent
