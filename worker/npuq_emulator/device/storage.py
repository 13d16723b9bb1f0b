"""The device's memory apart from a tensor: a bare storage, which `torch.load` makes too, and a DLPack capsule."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.dlpack
from torch.utils.dlpack import DLDeviceType

from npuq_base import patching
from npuq_emulator.device.tensor import NpuStorage, NpuTensor

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def install() -> None:
    patching.wrap(torch.UntypedStorage, "__new__", _allocate)
    patching.wrap(torch._C, "_from_dlpack", _import)
    for owner in (torch, torch.utils.dlpack):
        patching.wrap(owner, "to_dlpack", _export)


def _allocate(allocate: Callable[..., Any], kind: type, *args: Any, device: Any = None, **options: Any) -> Any:
    if device is not None and torch.device(device).type == "npu":
        return allocate(NpuStorage, *args, **options)
    return allocate(kind, *args, device=device, **options)


def _export(export: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    """The capsule says that it is of another device, so a library for the CPU refuses it, as it would on a card."""
    if not isinstance(tensor, NpuTensor):
        return export(tensor, **options)
    tensor.untyped_storage()  # Its address becomes known.
    capsule = export(tensor.host, **options)
    _device_type_in(capsule).value = DLDeviceType.kDLExtDev
    return capsule


def _import(convert: Callable[..., torch.Tensor], capsule: Any) -> torch.Tensor:
    if '"dltensor"' not in repr(capsule) or _device_type_in(capsule).value != DLDeviceType.kDLExtDev:
        return convert(capsule)
    _device_type_in(capsule).value = DLDeviceType.kDLCPU
    return NpuTensor(convert(capsule))


def _device_type_in(capsule: Any) -> ctypes.c_int32:
    """It follows the pointer to the data."""
    return ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))
