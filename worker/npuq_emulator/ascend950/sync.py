"""Synchronisation, and the modes that a core keeps."""

from npuq_base.findings import Code
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.interpreter.sync import cross_core

OPERATIONS = Table()
OPERATIONS.ignore(
    "tl.ascend_get_buf",
    "tl.ascend_pipe_barrier",
    "tl.ascend_rls_buf",
    "tl.ascend_set_flag",
    "tl.ascend_set_mmad_direction",
    "tl.ascend_threadfence",
    "tl.ascend_wait_flag",
    "tl.conflict_hint",
    "tl.sync_warp",
)


@OPERATIONS.register("tl.ascend_cross_core_set_flag")
def _set_flag(core: Core, call: ir.Call) -> None:
    cross_core.set_flag(core, core.integer(call.args[0]), core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_cross_core_wait_flag")
def _wait_flag(core: Core, call: ir.Call) -> Steps:
    return cross_core.wait_flag(core, core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_set_atomic")
def _set_atomic(core: Core, call: ir.Call) -> None:
    core.modes.atomic = (core.eval(call.args[0]), call.args[1].dtype, core.location)


@OPERATIONS.register("tl.ascend_set_atomic_none")
def _set_atomic_none(core: Core, call: ir.Call) -> None:
    core.modes.atomic = None


@OPERATIONS.register("tl.ascend_set_copy_pad_value")
def _set_pad_value(core: Core, call: ir.Call) -> None:
    core.modes.pad = array(core, call.args[0])


@OPERATIONS.register("tl.ascend_set_hf32_mode")
def _set_hf32_mode(core: Core, call: ir.Call) -> None:
    if core.integer(call.args[0]):
        core.warn(Code.HF32_NOT_MODELLED, "The emulator multiplies in full float32. In HF32 mode an NPU is less exact.")
