"""Synchronisation, and the modes that a core keeps."""

from npuq_base.findings import Code
from npuq_emulator.interpreter import flags, ir
from npuq_emulator.interpreter.core import Core, Steps
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.operations import Table

END = ir.Evaluate(None, ir.Call("void", "npuq.end", ()))
"""Closes each core's program."""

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
    flags.set_flag(core, core.integer(call.args[0]), core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_cross_core_wait_flag")
def _wait_flag(core: Core, call: ir.Call) -> Steps:
    return flags.wait_flag(core, core.integer(call.args[2]))


@OPERATIONS.register("tl.ascend_set_atomic")
def _set_atomic(core: Core, call: ir.Call) -> None:
    core.modes["atomic"] = (core.eval(call.args[0]), call.args[1].dtype)
    core.modes["atomic since"] = core.location


@OPERATIONS.register("tl.ascend_set_atomic_none")
def _set_atomic_none(core: Core, call: ir.Call) -> None:
    core.modes.pop("atomic", None)


@OPERATIONS.register(END.call.name)
def _end(core: Core, call: ir.Call) -> None:
    if "atomic" in core.modes:
        core.location = core.modes["atomic since"]
        message = "The kernel ends without T.set_atomic_none(), so the core's next kernel may store atomically too."
        core.warn(Code.ATOMIC_LEFT_ON, message)


@OPERATIONS.register("tl.ascend_set_copy_pad_value")
def _set_pad_value(core: Core, call: ir.Call) -> None:
    core.modes["pad"] = array(core, call.args[0])


@OPERATIONS.register("tl.ascend_set_hf32_mode")
def _set_hf32_mode(core: Core, call: ir.Call) -> None:
    if core.integer(call.args[0]):
        core.warn(Code.HF32_NOT_MODELLED, "The emulator multiplies in full float32. In HF32 mode an NPU is less exact.")
