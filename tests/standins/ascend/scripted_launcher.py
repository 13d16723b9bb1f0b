"""Stands in for the last step of a launch, where TileLang's own launcher calls the binary: interprets the kernel."""

import ctypes
import functools

import scripted_device
import torch
from torch.utils._python_dispatch import _disable_current_modes

_VECTOR_CORE_EXCEPTION = 507035


def install():
    from tilelang.jit.adapter import TVMFFIKernelAdapter
    from tilelang.profiler import torch_bench

    from npuq_base import diagnostics
    from npuq_emulator import ascend950
    from npuq_emulator.device import capture
    from npuq_emulator.kernel import EmulatedKernel

    @functools.cache
    def interpreter(adapter):
        return EmulatedKernel(
            adapter.prim_func.without_attr("tilelang_out_idx"), None, ascend950.dialect(adapter.pass_configs or {})
        )

    def interpret(adapter, values):
        """Hardware explains nothing: it goes on in silence, or faults."""
        listeners, diagnostics.listeners = diagnostics.listeners, []
        try:
            with _disable_current_modes():
                interpreter(adapter)(*values)
        except diagnostics.KernelError:
            return _VECTOR_CORE_EXCEPTION
        finally:
            diagnostics.listeners = listeners

    def call_binary(adapter, executable, device, *values):
        if adapter.target.kind.name != "ascend":
            return executable(*values)
        if adapter._ffi_callee_allocated_output_abi:
            values = _with_outputs(adapter, values[:-1])
        addresses = [value.data_ptr() for value in values if isinstance(value, torch.Tensor)]
        capture.submit(lambda: scripted_device.launch(lambda: interpret(adapter, values), addresses=addresses))
        outputs = [values[index] for index in adapter.result_idx]
        return outputs[0] if len(outputs) == 1 else outputs

    TVMFFIKernelAdapter._call_on_device = call_binary
    TVMFFIKernelAdapter._prepare_torch_device = lambda adapter, device: None
    # Like most hosts' CANN, this one lacks the function.
    torch_bench._get_npu_l2_cache_flush = lambda: ctypes.CDLL(None).aclrtDeviceL2CacheFlush


def _with_outputs(adapter, inputs):
    """The binary allocates them through torch."""
    passed = [param for index, param in enumerate(adapter.params) if index not in adapter.result_idx]
    sizes = {
        str(size): actual
        for param, value in zip(passed, inputs, strict=True)
        for size, actual in zip(param.shape, getattr(value, "shape", ()), strict=False)
    }
    values = list(inputs)
    for index in sorted(adapter.result_idx):
        param = adapter.params[index]
        shape = [sizes.get(str(size)) or int(size) for size in param.shape]
        values.insert(index, torch.empty(shape, dtype=param.torch_dtype(), device="npu"))
    return values
