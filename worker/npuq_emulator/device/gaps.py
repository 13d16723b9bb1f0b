"""Tells an error that comes from what the emulated device lacks from one that a card would raise too."""

import re
import traceback
from types import ModuleType

from npuq_emulator.device import operators, profiler, runtime, tensor

_OF_AN_ASCEND_HOST = re.compile(r"(torch[_-]npu|torchair|acl|asc_op_compile_base|tbe|te)\b")
_NO_KERNEL = re.compile(r"Could not run '(\S+)' with arguments from the '\w*npu' backend")
_NO_OPTION = re.compile(r"(npu_\w+)\(\) got an unexpected keyword argument '(\w+)'")
_PROFILERS_FILES = re.compile("ASCEND_PROFILER_OUTPUT|kernel_details|op_summary|op_statistic|trace_view")


def lacking(error: BaseException) -> str | None:
    """The name of what was missing."""
    if isinstance(error, ImportError) and _OF_AN_ASCEND_HOST.match(str(error.name)):
        return error.name
    if isinstance(error, AttributeError) and (owner := _name_of_stand_in(error.obj)):
        return f"{owner}.{error.name}"
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    if profiler.has_run and any(_PROFILERS_FILES.search(repr(code.co_consts)) for code in codes):
        return "the files of torch_npu.profiler"
    if type(error).__module__ == "torch._dynamo.exc" and operators.__path__[0] in str(error):
        return "this operator of torch_npu in a compiled graph"
    if isinstance(error, TypeError) and (found := _NO_OPTION.match(str(error))) and found[1] in operators.BY_NAME:
        return f"torch_npu.{found[1]} with {found[2]}"
    if re.search(r"No module named \\?'torch_npu", str(error)):  # This process has it, so the words are another's.
        return "the NPU of another Python that the job starts"
    if not isinstance(error, NotImplementedError):
        return None
    if found := _NO_KERNEL.search(str(error)):
        return found[1]
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(tensor))
    return next((f"{frame.f_locals['func']} on these types" for frame in frames if "func" in frame.f_locals), None)


def _name_of_stand_in(value: object) -> str | None:
    if isinstance(value, ModuleType):
        return "torch.npu" if value is runtime else value.__name__ if value.__name__.startswith("torch_npu") else None
    if owner := {runtime.__name__: "torch.npu", profiler.__name__: "torch_npu.profiler"}.get(type(value).__module__):
        return f"{owner}.{type(value).__name__}"
    return {id(runtime.amp): "torch.npu.amp", id(runtime.config): "torch.npu.config"}.get(id(value))
