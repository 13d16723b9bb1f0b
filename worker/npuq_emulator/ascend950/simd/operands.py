"""How instructions read their operands and give their results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_emulator.interpreter import access, dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array, DType
from npuq_emulator.interpreter.operations import H, Table

OPERATIONS = Table()

REGISTER = 256
"""In bytes."""


def instruction(*names: str) -> Callable[[H], H]:
    return OPERATIONS.register(*(f"tl.simd.{name}" for name in names), lanewise=True)


def mnemonic(call: ir.Call) -> str:
    return call.name.removeprefix("tl.simd.")


def operand(core: Core, expr: ir.Expr, dtype: DType) -> Array:
    """A register as it is, or a scalar as a register of one element of that type."""
    value = core.eval(expr)
    return value if dtypes.split(expr.dtype)[1] > 1 else np.asarray(access.typed(value, dtype))[..., None]


def active(core: Core, predicate: ir.Expr, itemsize: int) -> Array:
    flags: Array = core.eval(predicate)
    return flags[..., ::itemsize]


def as_predicate(flags: Array) -> Array:
    """From one flag for each element."""
    return spread(flags, REGISTER // flags.shape[-1])


def spread(values: Array, step: int, first: int = 0) -> Array:
    """Every `step`th element of a register whose others are zero."""
    result = np.zeros((*values.shape[:-1], values.shape[-1] * step), values.dtype)
    result[..., first::step] = values
    return result


def placed(values: Array, first: int = 0) -> Array:
    """Consecutive elements of a register whose others are zero."""
    result = np.zeros((*values.shape[:-1], REGISTER // values.itemsize), values.dtype)
    result[..., first : first + values.shape[-1]] = values
    return result


def grouped(values: Array, size: int) -> Array:
    return values.reshape(*values.shape[:-1], -1, size)


def ungrouped(values: Array) -> Array:
    return values.reshape(*values.shape[:-2], -1)


def reinterpreted(values: Array, dtype: DType) -> Array:
    return np.ascontiguousarray(values).view(dtype)


def select(chosen: Any, values: Array, others: Array | None = None) -> Array:
    """Bit for bit, so that NaN tags survive. The others default to zero."""
    raw = dtypes.bits(values)
    return np.where(chosen, raw, raw.dtype.type(0) if others is None else dtypes.bits(others)).view(values.dtype)


def result(core: Core, call: ir.Call, values: Any, written: Array) -> Array:
    """Elements that are not written become zero, or in merging mode keep what the destination held."""
    register = dtypes.cast(values, dtypes.numpy(call.dtype))
    if register.shape[-1] == written.shape[-1] and written.all():
        return register
    destination = call.annotations.get("destination")
    return select(written, register, destination and core.eval(destination))
