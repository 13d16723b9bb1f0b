"""Barriers and flags."""

from npuq_base.findings import Code
from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.operations.table import OPERATIONS, operation
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core, Steps, Wait
from npuq_emulator.interpreter.sync import cross_core
from npuq_emulator.interpreter.sync.pipes import ALL, Flag

_EVENTS = 8
_BARRIER = "T.sync_all"
_BARRIER_FLAGS = range(11, 15)
_GIVE_WAY = Wait(lambda: True, "its turn")


def remedy(source: str, target: str) -> str:
    if source == target:
        return f'Put `T.pipe_barrier("{source.lower()}")` between them.'
    flag = f'flag("{source.lower()}", "{target.lower()}", id)'
    return f"Put `T.set_{flag}` after the earlier and `T.wait_{flag}` before the later, or `T.barrier_all()` between."


@OPERATIONS.register(f"{PREFIX}pipe_barrier", lanewise=True, repeatable=False, blockwise=True)
def _pipe_barrier(core: Core, call: ir.Call) -> None:
    core.pipes.barrier(call.args[0].value)


@OPERATIONS.register(f"{PREFIX}template_flag", lanewise=True, repeatable=False, blockwise=True)
def _template_flag(core: Core, call: ir.Call) -> None:
    core.pipes.order((call.args[0].value, call.args[1].value))


@operation("set_flag", takes_core=True, blockwise=True)
def _set_flag(core: Core, source: str, target: str, event: int) -> None:
    if not 0 <= event < _EVENTS:
        message = f"Each pair of pipes has the flags 0 to {_EVENTS - 1}. What the chip does with {event} is unknown."
        core.warn(Code.FLAG_OUT_OF_RANGE, message)
    core.pipes.set(Flag(source, target, event))


@operation("wait_flag", takes_core=True, blockwise=True)
def _wait_flag(core: Core, source: str, target: str, event: int) -> None:
    core.pipes.wait(Flag(source, target, event))


@operation("set_cross_flag", takes_core=True, blockwise=True)
def _set_cross_flag(core: Core, pipe: str, flag: int | str, mode: int) -> Steps:
    if flag in _BARRIER_FLAGS and f"{PREFIX}sync_all" in core.launch.calls:
        core.warn(Code.FLAG_OUT_OF_RANGE, f"T.sync_all uses the cross-core flags 11 to 14 itself, {flag} among them.")
    cross_core.set_flag(core, mode, pipe, flag)
    # On the chip, a receiver starts at once. Kernels count on that when they reuse a workspace.
    yield _GIVE_WAY
    others = (each for each in (core.block.cube, *core.block.vectors) if each and isinstance(flag, int))
    if any(len(each.flags[flag]) > cross_core.MOST_PENDING for each in others):
        message = f"Cross-core flag {flag} is set more than {cross_core.MOST_PENDING} times before a wait takes it."
        core.fail_later(Code.FLAG_SET_TWICE, f"{message} The chip's counter overflows.")


@operation("wait_cross_flag", takes_core=True, blockwise=True)
def _wait_cross_flag(core: Core, flag: int | str) -> Steps:
    return cross_core.wait_flag(core, ALL, flag)


@operation("sync_all", takes_core=True)
def _sync_all(core: Core) -> Steps:
    everyone = cross_core.everyone(core)
    cross_core.signal(core, ALL, everyone, everyone, _BARRIER)
    return _wait_cross_flag(core, _BARRIER)
