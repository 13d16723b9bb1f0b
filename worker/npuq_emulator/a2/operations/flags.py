"""Synchronisation. A cross-core flag counts: it rises by one for its receivers once all its senders have set it."""

from collections import Counter
from typing import Any

from npuq_base.findings import Code
from npuq_emulator.a2.operations.table import operation
from npuq_emulator.interpreter import flags
from npuq_emulator.interpreter.core import Core, Steps, Wait
from npuq_emulator.interpreter.faults import Fault

_BARRIER = "T.sync_all"
_GIVE_WAY = Wait(lambda: True, "its turn")


@operation("set_cross_flag", takes_core=True)
def _set_cross_flag(core: Core, flag: Any, mode: int) -> Steps:
    flags.set_flag(core, mode, flag)
    # On the chip, a receiver starts at once. Kernels count on that when they reuse a workspace.
    yield _GIVE_WAY


@operation("wait_cross_flag", takes_core=True)
def _wait_cross_flag(core: Core, flag: int | str) -> Steps:
    return flags.wait_flag(core, flag, flag if isinstance(flag, str) else None)


@operation("sync_all", takes_core=True)
def _sync_all(core: Core) -> Steps:
    everyone = [each for block in core.launch.blocks for each in (block.cube, *block.vectors) if each]
    flags.signal(core, everyone, everyone, _BARRIER)
    return _wait_cross_flag(core, _BARRIER)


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
    core.modes[source, target, event] = core.location  # type: ignore[index]


@operation("finish", takes_core=True)
def _finish(core: Core) -> None:
    for (source, target, event), balance in _pipe_flags(core).items():
        if balance < 0:
            message = (
                f"Deadlock: {core.name} waits for flag {event} from {source} to {target} more often than it sets it."
            )
            raise Fault(Code.DEADLOCK, message, "mismatch", core.modes[source, target, event])  # type: ignore[index]
