"""Importing this, as `torch_npu.contrib.transfer_to_npu`, sends whatever names CUDA to the NPU."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device

from npuq_base import patching
from npuq_emulator.device import profiler, runtime

_FACTORIES = [each.__name__ for each in torch.utils._device._device_constructors() if hasattr(torch, each.__name__)]
_OTHERS = "empty_like full_like ones_like rand_like randint_like randn_like zeros_like normal load set_default_device"
_TAKE_A_DEVICE = {
    torch: [*_FACTORIES, *_OTHERS.split()],
    torch.Tensor: ["to", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"],
    torch.nn.Module: ["to", "to_empty"],
    torch.autocast: ["__init__"],
    torch.utils._device.DeviceContext: ["__init__"],
    torch.amp.GradScaler: ["__init__"],
    torch.Generator: ["__new__"],
    torch.distributed: ["init_process_group"],
}


def _renamed(value: Any) -> Any:
    if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda":
        return str(value).replace("cuda", "npu")
    return "hccl" if isinstance(value, str) and value == "nccl" else value


def _on_the_npu(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return function(*map(_renamed, args), **{name: _renamed(value) for name, value in options.items()})


for owner, names in _TAKE_A_DEVICE.items():
    for name in set(names):
        patching.wrap(owner, name, _on_the_npu)
for name in (vars(runtime).keys() & torch.cuda.__all__) - {"amp"}:
    patching.replace(torch.cuda, name, getattr(runtime, name))
patching.replace(torch.cuda, "CUDAGraph", runtime.NPUGraph)
for kind, name in ((torch.Tensor, "cuda"), (torch.Tensor, "is_cuda"), (torch.nn.Module, "cuda")):
    patching.replace(kind, name, getattr(kind, name.replace("cuda", "npu")))
for name in ("profile", "tensorboard_trace_handler"):
    patching.replace(torch.profiler, name, getattr(profiler, name))
