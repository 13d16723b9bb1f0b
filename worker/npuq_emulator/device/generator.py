"""`torch.Generator`, which a device that is written in Python cannot supply."""

from typing import Any

import torch


class _OfAnyGenerator(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(metaclass=_OfAnyGenerator):
    """The device's numbers are drawn on the CPU, so its generators are the CPU's."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if torch.device(device).type == "npu" else device)
