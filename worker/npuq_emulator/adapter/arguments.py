"""The adapter hands a kernel the addresses of its tensors, and never compares their shapes with the declared ones."""

import math
from collections.abc import Sequence
from typing import Any

from npuq_emulator import diagnostics
from npuq_emulator.device.tensor import NpuTensor
from npuq_emulator.interpreter import ir, launch
from npuq_emulator.interpreter.core import Dialect


def as_declared(name: str, params: Sequence[ir.Var | ir.Buffer], given: Sequence[Any], dialect: Dialect) -> list[Any]:
    """The arguments for `params`, with each tensor's memory in the shape that the kernel declares."""
    if len(given) > len(params):
        _warn(f"Kernel {name} takes {len(params)} arguments, and gets {len(given)}. The adapter ignores the rest.")
    arguments = list(given[: len(params)])
    tensors = {
        position: (param, value)
        for position, (param, value) in enumerate(zip(params, arguments, strict=False))
        if isinstance(param, ir.Buffer) and isinstance(value, NpuTensor)
    }
    host = launch.host(dialect, {})
    for buffer, value in tensors.values():
        for declared, size in zip(buffer.shape, value.shape, strict=False):
            if isinstance(declared, ir.Var):
                host.env.setdefault(declared, size)
    for position, (buffer, value) in tensors.items():
        if not value.is_contiguous():
            raise ValueError(f"Kernel {name}: {buffer.name} must be contiguous.")
        if all(each in host.env for size in buffer.shape for each in ir.walk(size) if isinstance(each, ir.Var)):
            arguments[position] = _viewed(f"Kernel {name}: {buffer.name}", value, list(map(host.integer, buffer.shape)))
    return arguments


def _viewed(subject: str, value: NpuTensor, shape: list[int]) -> NpuTensor:
    count = math.prod(shape)
    if list(value.shape) == shape or value.numel() < count:
        return value
    if value.numel() > count:
        _warn(
            f"{subject} has shape {list(value.shape)}, but the kernel takes {shape}. "
            f"The adapter does not check this: the kernel sees the first {count} elements."
        )
    return NpuTensor(value.host.detach().view(-1)[:count].view(shape))


def _warn(message: str) -> None:
    diagnostics.report(diagnostics.Diagnostic("surplus_input", message))
