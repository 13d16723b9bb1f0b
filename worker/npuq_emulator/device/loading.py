"""`torch.load` of tensors that belong on the device. torch would make a device storage, which it cannot for ours."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch

from npuq_base import patching
from npuq_emulator.device.tensor import NpuTensor

_for_the_device: WeakSet[torch.UntypedStorage] = WeakSet()


def install() -> None:
    torch.serialization.register_package(0, patching.answering(None), _keep_on_host)
    for name in ("_rebuild_tensor", "_rebuild_tensor_v3"):
        patching.wrap(torch._utils, name, _rebuild)


def _keep_on_host(storage: Any, location: str) -> Any:
    if location.partition(":")[0] != "npu":
        return None
    _for_the_device.add(storage)
    return storage


def _rebuild(rebuild: Callable[..., torch.Tensor], storage: Any, *geometry: Any) -> torch.Tensor:
    host = rebuild(storage, *geometry)
    return NpuTensor(host) if storage._untyped_storage in _for_the_device else host
