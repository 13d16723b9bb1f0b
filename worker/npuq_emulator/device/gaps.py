"""Tells an error that comes from what the emulated device lacks from one that a card would raise too."""

import re
import traceback
from types import ModuleType

from npuq_emulator.device import extension, operators, runtime, tensor

_NO_KERNEL = re.compile(r"Could not run '(\S+)' with arguments from the '\w*npu' backend")
_NO_OPTION = re.compile(r"(npu_\w+)\(\) got an unexpected keyword argument '(\w+)'")
_TRANSFER = "torch_npu.contrib.transfer_to_npu"


def lacking(error: BaseException) -> str | None:
    """The name of what was missing."""
    if isinstance(error, ModuleNotFoundError) and str(error.name).startswith(("torch_npu", "torch-npu")):
        return error.name
    if isinstance(error, AttributeError) and (owner := _name_of_stand_in(error.obj)):
        return f"{owner}.{error.name}"
    if _TRANSFER in extension.named and "not compiled with CUDA" in str(error):
        return _TRANSFER
    if isinstance(error, TypeError) and (found := _NO_OPTION.match(str(error))) and hasattr(operators, found[1]):
        return f"torch_npu.{found[1]} with {found[2]}"
    if re.search(r"No module named \\?'torch_npu", str(error)):  # This process has it, so the words are another's.
        return "the NPU of another Python that the job starts"
    if "npu for Dlpack" in str(error):
        return "DLPack"
    if not isinstance(error, NotImplementedError):
        return None
    if found := _NO_KERNEL.search(str(error)):
        return found[1]
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(tensor))
    return next((f"{frame.f_locals['func']} on these types" for frame in frames if "func" in frame.f_locals), None)


def _name_of_stand_in(value: object) -> str | None:
    if isinstance(value, ModuleType):
        return "torch.npu" if value is runtime else value.__name__ if value.__name__.startswith("torch_npu") else None
    if type(value).__module__ == runtime.__name__:
        return f"torch.npu.{type(value).__name__}"
    return {id(runtime.amp): "torch.npu.amp", id(runtime.config): "torch.npu.config"}.get(id(value))
