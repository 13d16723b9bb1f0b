"""Cross-core flags. Each core counts the signals that it has been sent, per flag; a wait takes one."""

from collections import defaultdict, deque

from npuq_emulator.interpreter.core import Core, Steps, Wait
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.sync.vector_clock import Clock, join

ALL_BLOCKS, BOTH_VECTORS, CUBE_AND_VECTORS, CUBE_AND_ONE_VECTOR = 0, 1, 2, 4
_SECOND_VECTOR = 16
"""Between the cube and one vector core, the cube adds this to the flags that concern the second."""


def set_flag(core: Core, mode: int, flag: int) -> None:
    block = core.block
    cube = [block.cube] if block.cube else []
    if mode == ALL_BLOCKS:
        blocks = core.launch.blocks
        peers = [b.cube for b in blocks if b.cube] if core.kind == "cube" else [v for b in blocks for v in b.vectors]
        signal(core, peers, peers, flag)
    elif mode == BOTH_VECTORS:
        signal(core, block.vectors, block.vectors, flag)
    elif mode == CUBE_AND_VECTORS:
        signal(core, *((cube, block.vectors) if core.kind == "cube" else (block.vectors, cube)), flag)
    elif mode == CUBE_AND_ONE_VECTOR and core.kind == "cube":
        sid, flag = divmod(flag, _SECOND_VECTOR)
        signal(core, cube, block.vectors[sid : sid + 1], flag)
    elif mode == CUBE_AND_ONE_VECTOR:
        signal(core, [core], cube, flag + core.sid * _SECOND_VECTOR)
    else:
        raise Unsupported(f"cross-core mode {mode}")


def signal(core: Core, senders: list[Core], receivers: list[Core], flag: object) -> None:
    """Once every sender has set the flag, each receiver gets one signal."""
    key = (senders[0], len(senders), tuple(receivers[:1]), flag)
    pending = core.launch.signals.setdefault(key, defaultdict(deque))
    pending[core].append(core.release())
    if not all(pending[sender] for sender in senders):
        return
    known: Clock = {}
    for sender in senders:
        join(known, pending[sender].popleft())
    for receiver in receivers:
        receiver.flags[flag].append(known)


def wait_flag(core: Core, flag: object, what: str | None = None) -> Steps:
    signals = core.flags[flag]
    if not signals:
        yield Wait(lambda: bool(signals), what or f"cross-core flag {flag}")
    join(core.clock, signals.popleft())
