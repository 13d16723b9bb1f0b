"""Synchronisation. A cross-core flag counts: it rises by one for its receivers once all its senders have set it."""

from collections import Counter, defaultdict, deque
from typing import Any

from npuq_emulator.adapter.operations.table import operation
from npuq_emulator.interpreter.core import Block, Clock, Core, Steps, Wait
from npuq_emulator.interpreter.faults import Fault

_BARRIER = "T.sync_all"
_GIVE_WAY = Wait(lambda: True, "its turn")


def _cores(block: Block, kind: str) -> list[Core]:
    return block.vectors if kind == "vector" else [block.cube] if block.cube else []


def _everywhere(core: Core, *kinds: str) -> list[Core]:
    return [each for block in core.launch.blocks for kind in kinds for each in _cores(block, kind)]


def _signal(core: Core, flag: Any, senders: list[Core], receivers: list[Core]) -> None:
    key = (flag, senders[0], len(senders), receivers == senders)
    pending: defaultdict[Core, deque[Clock]] = core.launch.state.setdefault(key, defaultdict(deque))
    pending[core].append(core.release())
    if all(pending[sender] for sender in senders):
        merged: Clock = {}
        for sender in senders:
            for name, tick in pending[sender].popleft().items():
                merged[name] = max(tick, merged.get(name, 0))
        for receiver in receivers:
            receiver.flags[flag].append(merged)


@operation("set_cross_flag", takes_core=True)
def _set_cross_flag(core: Core, flag: int | str, mode: int) -> Steps:
    senders = _everywhere(core, core.kind) if mode == 0 else _cores(core.block, core.kind)
    receivers = _cores(core.block, "cube" if core.kind == "vector" else "vector") if mode == 2 else senders
    _signal(core, flag, senders, receivers)
    # On the chip, a receiver starts at once. Kernels count on that when they reuse a workspace.
    yield _GIVE_WAY


@operation("wait_cross_flag", takes_core=True)
def _wait_cross_flag(core: Core, flag: int | str) -> Steps:
    arrivals = core.flags[flag]
    if not arrivals:
        yield Wait(lambda: bool(arrivals), flag if isinstance(flag, str) else f"cross-core flag {flag}")
    core.acquire(arrivals.popleft())


@operation("sync_all", takes_core=True)
def _sync_all(core: Core) -> Steps:
    everyone = _everywhere(core, "cube", "vector")
    _signal(core, _BARRIER, everyone, everyone)
    yield from _wait_cross_flag(core, _BARRIER)


def _pipe_flags(core: Core) -> Counter[tuple[str, str, int]]:
    """A core's pipes run in program order here, so all that can be checked is that each wait has its set."""
    balance: Counter[tuple[str, str, int]] = core.modes.setdefault("pipe_flags", Counter())
    return balance


@operation("set_flag", takes_core=True)
def _set_flag(core: Core, source: str, target: str, event: int) -> None:
    _pipe_flags(core)[source, target, event] += 1


@operation("wait_flag", takes_core=True)
def _wait_flag(core: Core, source: str, target: str, event: int) -> None:
    _pipe_flags(core)[source, target, event] -= 1
    core.modes[source, target, event] = core.place  # type: ignore[index]


@operation("finish", takes_core=True)
def _finish(core: Core) -> None:
    for (source, target, event), balance in _pipe_flags(core).items():
        if balance < 0:
            message = (
                f"Deadlock: {core.name} waits for flag {event} from {source} to {target} more often than it sets it."
            )
            raise Fault("deadlock", message, "mismatch", core.modes[source, target, event])  # type: ignore[index]
