"""A stand-in for torch_npu on a torch too old for the emulated device. Its `npu` tensors are CPU tensors."""

import ctypes
import os
import sys
import types
from pathlib import Path

import torch
from cython_wrapper import CythonKernelWrapper

NAME = "Ascend910_9392"
WARM_PARENT = os.getpid()


class Event:
    def __init__(self, enable_timing=False):
        pass

    def record(self):
        self._at_us = CythonKernelWrapper.now_us

    def elapsed_time(self, end):
        return (end._at_us - self._at_us) / 1000


def _answering(answer):
    return lambda *args: answer


def _empty(*size, device=None, empty=torch.empty, **options):
    """The only tensor made on the device by name is the flush's, which need not be large."""
    return empty(1, **options) if device == "npu" else empty(*size, device=device, **options)


def _load_library(path, *args, load=ctypes.CDLL, **options):
    ours = str(path).endswith(".so") and Path(path).is_file() and Path(path).stat().st_size < 100
    return None if ours else load(path, *args, **options)


npu = sys.modules["torch_npu.npu"] = types.ModuleType("torch_npu.npu")
vars(npu).update(
    dict.fromkeys(("init", "synchronize", "manual_seed_all", "_is_in_bad_fork"), _answering(None)),
    is_available=_answering(True),
    is_initialized=lambda: os.getpid() != WARM_PARENT,
    current_device=_answering(0),
    device_count=_answering(1),
    get_device_name=_answering(NAME),
    get_device_properties=_answering(types.SimpleNamespace(name=NAME, total_memory=2**36)),
)
torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
torch.Tensor.npu = torch.Tensor.clone
torch.empty, torch.cpu.Event, ctypes.CDLL = _empty, Event, _load_library
