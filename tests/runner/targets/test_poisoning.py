"""A mainline kernel's binary allocates its outputs itself, through the table of functions that torch offers DLPack."""

import ctypes

import torch

from npuq_base.poison import pattern
from npuq_runner.targets.poisoning import PoisonAllocations


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(ctypes.c_int32)),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides_and_offset", ctypes.c_uint64 * 2),
    )


class ManagedTensor(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 4), ("tensor", DLTensor))


class ExchangeApi(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 2), ("allocate", ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)))


def test_what_native_code_allocates_is_poisoned():
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ExchangeApi), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api").contents
    cpu, float32 = (1, 0), (2, 32, 1, 0)
    wanted = DLTensor(device=cpu, ndim=1, dtype=float32, shape=(ctypes.c_int64 * 1)(8))
    made, waits = ctypes.POINTER(ManagedTensor)(), []
    with PoisonAllocations(lambda: waits.append("synchronize")):
        assert api.allocate(ctypes.byref(wanted), ctypes.byref(made), None, None) == 0
    assert made.contents.tensor.data[:8] == [pattern("float32", 4)] * 8
    assert waits == ["synchronize"]
