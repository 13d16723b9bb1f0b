"""Synchronisation. A cross-core flag counts: it rises by one for its receivers once all its senders have set it."""

from typing import Any

from npuq_emulator.a2.operations.table import operation
from npuq_emulator.interpreter.core import Core, Steps, Wait
from npuq_emulator.interpreter.sync import cross_core

_BARRIER = "T.sync_all"
_GIVE_WAY = Wait(lambda: True, "its turn")


@operation("set_cross_flag", takes_core=True)
def _set_cross_flag(core: Core, flag: Any, mode: int) -> Steps:
    cross_core.set_flag(core, mode, flag)
    # On the chip, a receiver starts at once. Kernels count on that when they reuse a workspace.
    yield _GIVE_WAY


@operation("wait_cross_flag", takes_core=True)
def _wait_cross_flag(core: Core, flag: int | str) -> Steps:
    return cross_core.wait_flag(core, flag, flag if isinstance(flag, str) else None)


@operation("sync_all", takes_core=True)
def _sync_all(core: Core) -> Steps:
    everyone = [each for block in core.launch.blocks for each in (block.cube, *block.vectors) if each]
    cross_core.signal(core, everyone, everyone, _BARRIER)
    return _wait_cross_flag(core, _BARRIER)


@operation("set_flag", takes_core=True)
def _set_flag(core: Core, source: str, target: str, event: int) -> None:
    core.modes.pipe_flags[source, target, event] += 1


@operation("wait_flag", takes_core=True)
def _wait_flag(core: Core, source: str, target: str, event: int) -> None:
    core.modes.pipe_flags[source, target, event] -= 1
