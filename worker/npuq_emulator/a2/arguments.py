"""The adapter hands a kernel the addresses of its tensors, and never compares their shapes with the declared ones."""

import math
from collections.abc import Mapping
from typing import Any

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding
from npuq_emulator.a2.passes.tree import constant
from npuq_emulator.device.tensor import NpuTensor
from npuq_emulator.interpreter import ir, launch
from npuq_emulator.interpreter.core import Dialect, Launch


def as_declared(program: ir.Program, given: Mapping[int, Any], dialect: Dialect) -> tuple[list[Any], frozenset[int]]:
    """The arguments, with each tensor's memory in its declared shape, and the positions of those too small for that.

    Those are flattened. Kernels declare the largest size that they allow, and take the real one as a scalar.
    """
    arguments = dict(given)
    tensors = {
        position: (param, value)
        for position, value in given.items()
        if isinstance(param := program.params[position], ir.Buffer) and isinstance(value, NpuTensor)
    }
    host = launch.host(Launch(dialect), {})
    givers = set()
    for position, (buffer, value) in tensors.items():
        for declared, size in zip(buffer.shape, value.shape, strict=False):
            if isinstance(declared, ir.Var) and declared not in host.env:
                host.env[declared] = size
                givers.add(position)
    short = set()
    for position, (buffer, value) in tensors.items():
        subject = f"Kernel {program.name}: {buffer.name}"
        if not value.is_contiguous():
            raise ValueError(f"{subject} must be contiguous.")
        symbols = {each for size in buffer.shape for each in ir.walk(size) if isinstance(each, ir.Var)}
        if not symbols <= host.env.keys() or (shape := list(map(host.integer, buffer.shape))) == list(value.shape):
            continue
        memory, count = value.host.detach().view(-1), math.prod(shape)
        if len(memory) > count:
            warn(f"{subject} has shape {list(value.shape)}, but the kernel takes {shape}, and sees only that much.")
        if len(memory) >= count:
            arguments[position] = NpuTensor(memory[:count].view(shape))
        elif position not in givers:
            arguments[position] = NpuTensor(memory)
            short.add(position)
    return list(arguments.values()), frozenset(short)


def accept_any_length(program: ir.Program, position: int) -> None:
    """Make a parameter a flat tensor, of which the declared buffer is a view. Accesses past its end are faults."""
    buffer = program.params[position]
    assert isinstance(buffer, ir.Buffer)
    length = ir.Var("int64", f"the length of {buffer.name}")
    flat = ir.Buffer(buffer.name, buffer.dtype, buffer.scope, (length,), (), constant(0), buffer.location)
    flat.is_written = buffer.is_written
    program.params[position] = buffer.base = flat


def warn(message: str) -> None:
    diagnostics.report(Finding(Code.SURPLUS_INPUT, f"{message} The adapter does not check this.", "warning"))
