"""Checks a call's arguments as a compiled kernel's host code does, and allocates its outputs."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from npuq_emulator.device import tensor
from npuq_emulator.device.tensor import NpuTensor
from npuq_emulator.interpreter import dtypes, ir, launch, memory
from npuq_emulator.interpreter.core import Core, Dialect, Launch


def bind(
    program: ir.Program, dialect: Dialect, given: Sequence[Any], allocated: Collection[int]
) -> tuple[dict[ir.Var, Any], dict[ir.Buffer, NpuTensor]]:
    """The value of every scalar and symbolic size, and the tensor of every buffer."""
    expected = [param for index, param in enumerate(program.params) if index not in allocated]
    if len(given) != len(expected):
        raise ValueError(f"Kernel expected {len(expected)} inputs, but {len(given)} are provided.")
    host = launch.host(Launch(dialect), {})
    tensors: dict[ir.Buffer, NpuTensor] = {}
    for param, value in zip(expected, given, strict=True):
        if isinstance(param, ir.Var):
            if isinstance(value, torch.Tensor):
                value = value.data_ptr() if param.dtype == "handle" else value.item()
            host.env[param] = dtypes.scalar(value, param.dtype)
        elif value is not None:
            tensors[param] = _checked(program, param, value)
    sizes = [
        (expr, size)
        for buffer, value in tensors.items()
        for expr, size in [
            *zip(buffer.shape, value.shape, strict=True),
            *zip(buffer.strides, value.stride(), strict=False),
        ]
    ]
    for expr, size in sorted(sizes, key=lambda pair: not isinstance(pair[0], ir.Var)):
        _solve(host, expr, size)
    for buffer, value in tensors.items():
        _check_geometry(program, host, buffer, value)
    for index in allocated:
        output = program.params[index]
        if not isinstance(output, ir.Buffer):
            raise ValueError(f"Kernel {program.name}: the output {output.name} is not a tensor.")
        tensors[output] = tensor.empty([host.integer(size) for size in output.shape], _torch_dtype(output))
    return host.env, tensors


def _torch_dtype(buffer: ir.Buffer) -> torch.dtype:
    name = dtypes.split(buffer.dtype)[0]
    dtype: torch.dtype = getattr(torch, name if name == dtypes.FLOAT4_PAIR else dtypes.numpy(name).name)
    return dtype


def _checked(program: ir.Program, buffer: ir.Buffer, value: Any) -> NpuTensor:
    subject = f"Kernel {program.name}: {buffer.name}"
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{subject} must be a tensor, not {type(value).__name__}.")
    if not isinstance(value, NpuTensor):
        raise RuntimeError(f"{subject} is on {value.device}, and must be on the NPU. Move it there with .npu().")
    holds_pairs = _torch_dtype(buffer) == torch.float4_e2m1fn_x2 and value.dtype in (torch.int8, torch.uint8)
    if value.dtype != _torch_dtype(buffer) and not holds_pairs:
        raise RuntimeError(f"{subject} has dtype {value.dtype}, but the kernel takes {buffer.dtype}.")
    if value.dim() != len(buffer.shape):
        raise RuntimeError(f"{subject} has {value.dim()} dimensions, but the kernel takes {len(buffer.shape)}.")
    return value


def _solve(host: Core, expr: ir.Expr, size: int) -> None:
    """Give a value to the one unknown of a size that is linear in it."""
    unknown = {node for node in ir.walk(expr) if isinstance(node, ir.Var) and node not in host.env}
    if len(unknown) != 1:
        return
    var = unknown.pop()
    host.env[var] = 0
    intercept = host.integer(expr)
    host.env[var] = 2  # Not 1, since an fp4 tensor has half as many elements as it declares.
    host.env[var] = (size - intercept) * 2 // (host.integer(expr) - intercept or 2)


def _check_geometry(program: ir.Program, host: Core, buffer: ir.Buffer, value: torch.Tensor) -> None:
    subject = f"Kernel {program.name}: {buffer.name}"
    shape = tuple(map(host.integer, buffer.shape))
    if shape != tuple(value.shape):
        raise RuntimeError(f"{subject} has shape {list(value.shape)}, but the kernel takes {list(shape)}.")
    strides = tuple(map(host.integer, buffer.strides)) or memory.row_major(shape)
    if value.numel() and any(n > 1 and a != b for n, a, b in zip(shape, strides, value.stride(), strict=True)):
        raise RuntimeError(f"{subject} has strides {list(value.stride())}, but the kernel takes {list(strides)}.")
