"""Synchronisation, and the modes that a core keeps."""

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.interpreter.sync import cross_core
from npuq_emulator.interpreter.sync.pipes import ALL, PIPES, Flag

OPERATIONS = Table()
OPERATIONS.ignore("tl.ascend_set_mmad_direction", "tl.ascend_threadfence", "tl.conflict_hint", "tl.sync_warp")

BETWEEN_PIPES = {f"tl.ascend_{name}" for name in ("set_flag", "wait_flag", "pipe_barrier", "get_buf", "rls_buf")}
_LOCKS = 32


def remedy(source: str, target: str) -> str:
    if source == target:
        return f'Put `T.ascend_pipe_barrier("PIPE_{source}")` between them.'
    flag = f'flag("{source}_{target}", id)'
    return f"Put `T.ascend_set_{flag}` after the earlier, and `T.ascend_wait_{flag}` before the later."


def blame_the_scheduler(source: str, target: str) -> str:
    return (
        "TileLang's scheduler places this kernel's flags, so the fault is the compiler's, unless a "
        "`T.assume_no_conflict` misled it. `T.assume_conflict` on the two accesses makes it order them."
    )


def _pipe(name: str) -> str:
    if (pipe := name.removeprefix("PIPE_")) not in (*PIPES, ALL):
        raise Fault(Code.INVALID_KERNEL, f"There is no pipe {name}. The pipes are {', '.join(PIPES)}.", "compile_error")
    return pipe


@OPERATIONS.register("tl.ascend_pipe_barrier", lanewise=True, repeatable=False, blockwise=True)
def _barrier(core: Core, call: ir.Call) -> None:
    core.pipes.barrier(_pipe(core.eval(call.args[0])))


@OPERATIONS.register("tl.ascend_set_flag", "tl.ascend_wait_flag", blockwise=True)
def _flag(core: Core, call: ir.Call) -> None:
    source, _, target = core.eval(call.args[0]).partition("_")
    flag = Flag(_pipe(source), _pipe(target), core.integer(call.args[1]))
    (core.pipes.set if call.name == "tl.ascend_set_flag" else core.pipes.wait)(flag)


@OPERATIONS.register("tl.ascend_get_buf", blockwise=True)
def _lock(core: Core, call: ir.Call) -> None:
    if not 0 <= (lock := core.integer(call.args[1])) < _LOCKS:
        core.fail_later(Code.LOCK_MISUSED, f"There is no lock {lock}. A core has the locks 0 to {_LOCKS - 1}.")
    core.pipes.lock(_pipe(core.eval(call.args[0])), lock, blocks=not core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_rls_buf", blockwise=True)
def _unlock(core: Core, call: ir.Call) -> None:
    core.pipes.unlock(_pipe(core.eval(call.args[0])), core.integer(call.args[1]))


@OPERATIONS.register("tl.ascend_cross_core_set_flag", lanewise=True, repeatable=False, blockwise=True)
def _set_cross_flag(core: Core, call: ir.Call) -> None:
    cross_core.set_flag(core, core.integer(call.args[0]), _pipe(core.eval(call.args[1])), core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_cross_core_wait_flag", lanewise=True, repeatable=False, blockwise=True)
def _wait_cross_flag(core: Core, call: ir.Call) -> Steps:
    return cross_core.wait_flag(core, _pipe(core.eval(call.args[1])), core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_set_atomic")
def _set_atomic(core: Core, call: ir.Call) -> None:
    core.modes.atomic = (core.eval(call.args[0]), call.args[1].dtype, core.location)


@OPERATIONS.register("tl.ascend_set_atomic_none")
def _set_atomic_none(core: Core, call: ir.Call) -> None:
    core.modes.atomic = None


@OPERATIONS.register("tl.ascend_set_copy_pad_value", blockwise=True)
def _set_pad_value(core: Core, call: ir.Call) -> None:
    core.modes.pad = array(core, call.args[0])
    if np.ndim(core.modes.pad):
        raise Unsupported("a padding value that differs by lane")


@OPERATIONS.register("tl.ascend_set_hf32_mode", lanewise=True)
def _set_hf32_mode(core: Core, call: ir.Call) -> None:
    if core.integer(call.args[0]):
        core.warn(Code.HF32_NOT_MODELLED, "The emulator multiplies in full float32. In HF32 mode an NPU is less exact.")
