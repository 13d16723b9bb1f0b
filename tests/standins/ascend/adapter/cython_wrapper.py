"""A stand-in for the adapter's launcher. It allocates as the real one does; the script supplies the arithmetic."""

import torch

LAUNCH_US = 50


class CythonKernelWrapper:
    arithmetic = None
    """Given each of the kernel's tensors."""
    now_us = 0

    def __init__(self, outputs, workspaces, automatic_workspaces, params, library):
        self._outputs, self._params = outputs, params
        self._allocated = {*outputs, *workspaces, *automatic_workspaces}

    def __getattr__(self, setter):
        return lambda table: None

    def forward(self, inputs, stream=-1):
        given = iter(inputs)
        tensors = [
            torch.empty(*map(int, param.shape), dtype=param.dtype) if index in self._allocated else next(given)
            for index, param in enumerate(self._params)
        ]
        CythonKernelWrapper.arithmetic(*tensors)
        CythonKernelWrapper.now_us += LAUNCH_US
        outputs = [tensors[index] for index in self._outputs]
        return outputs[0] if len(outputs) == 1 else outputs
