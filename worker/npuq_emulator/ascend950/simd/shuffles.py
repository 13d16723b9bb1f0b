"""Instructions that move or combine elements across a register."""

from typing import Any

import numpy as np

from npuq_emulator.ascend950.simd.operands import (
    REGISTER,
    active,
    grouped,
    instruction,
    mnemonic,
    placed,
    reinterpreted,
    result,
    select,
    ungrouped,
)
from npuq_emulator.ascend950.tiles import COMBINE, identity
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.memory import BLOCK


def interleaved(first: Array, second: Array) -> Array:
    return ungrouped(np.stack(np.broadcast_arrays(first, second), -1))


def _pair(core: Core, call: ir.Call) -> tuple[Array, Array]:
    """As unsigned integers. Predicates name the width of the elements that they stand for."""
    first, second = core.eval(call.args[0]), core.eval(call.args[1])
    unit = np.dtype(f"u{core.integer(call.args[2]) // 8 if len(call.args) == 3 else first.itemsize}")
    return reinterpreted(first, unit), reinterpreted(second, unit)


@instruction("vintlv", "pintlv")
def _interleave(core: Core, call: ir.Call) -> tuple[Array, ...]:
    return tuple(np.split(interleaved(*_pair(core, call)).view(dtypes.numpy(call.dtype)), 2, -1))


@instruction("vdintlv", "pdintlv")
def _deinterleave(core: Core, call: ir.Call) -> tuple[Array, ...]:
    joined = np.concatenate(np.broadcast_arrays(*_pair(core, call)), -1)
    return tuple(reinterpreted(joined[..., part::2], dtypes.numpy(call.dtype)) for part in range(2))


@instruction("vdupv")
def _broadcast(core: Core, call: ir.Call) -> Array:
    values = core.eval(call.args[0])
    element = values[..., :1] if core.eval(call.args[2]) == "POS_LOWEST" else values[..., -1:]
    return result(core, call, element, active(core, call.args[1], values.itemsize))


@instruction("vselr")
def _permute(core: Core, call: ir.Call) -> Array:
    values, indices = np.broadcast_arrays(*map(core.eval, call.args))
    return np.take_along_axis(values, indices.astype(np.intp) % values.shape[-1], -1)


@instruction("vpack")
def _pack(core: Core, call: ir.Call) -> Array:
    """Keeps the low half of each element."""
    halves = reinterpreted(core.eval(call.args[0]), dtypes.numpy(call.dtype))[..., ::2]
    return placed(halves, halves.shape[-1] * (core.eval(call.args[1]) == "HIGHER"))


@instruction("vunpack")
def _unpack(core: Core, call: ir.Call) -> Array:
    half: Array = np.split(core.eval(call.args[0]), 2, -1)[core.eval(call.args[1]) == "HIGHER"]
    return half.astype(dtypes.numpy(call.dtype))


@instruction("vsqz")
def _squeeze(core: Core, call: ir.Call) -> Array:
    values = core.eval(call.args[0])
    values, kept = np.broadcast_arrays(values, active(core, call.args[1], values.itemsize))
    return np.take_along_axis(select(kept, values), np.argsort(~kept, -1, kind="stable"), -1)


@instruction("vusqz")
def _count_before(core: Core, call: ir.Call) -> Array:
    dtype = dtypes.numpy(call.dtype)
    flags = active(core, call.args[0], dtype.itemsize)
    return dtypes.cast(flags.cumsum(-1) - flags, dtype)


def _reduction(core: Core, call: ir.Call) -> tuple[np.ufunc, Array]:
    """How to combine, and the elements, with those that are not active made neutral."""
    kind = {"add": "sum"}.get(mnemonic(call)[-3:], mnemonic(call)[-3:])
    source = core.eval(call.args[0])
    values, counted = dtypes.widen(source), active(core, call.args[1], source.itemsize)
    if not counted.all():
        values = np.where(counted, values, values.dtype.type(identity(kind, values.dtype)))
    return COMBINE[kind], values


def _leading(core: Core, call: ir.Call, values: Any) -> Array:
    """A reduction writes the first elements of its register."""
    register = placed(dtypes.cast(values, dtypes.numpy(call.dtype)))
    if "destination" not in call.annotations:
        return register
    return result(core, call, register, np.arange(register.shape[-1]) < values.shape[-1])


@instruction("vcadd", "vcpadd", "vcgadd", "vcgmax", "vcgmin")
def _reduce(core: Core, call: ir.Call) -> Array:
    """Over the register, over pairs, or over each block of 32 bytes."""
    combine, values = _reduction(core, call)
    count = values.shape[-1]
    size = {"vcadd": count, "vcpadd": 2}.get(mnemonic(call), count * BLOCK // REGISTER)
    return _leading(core, call, combine.reduce(grouped(values, size), -1))


@instruction("vcmax", "vcmin")
def _extreme(core: Core, call: ir.Call) -> Array:
    """The value, and then the bits of its first position."""
    combine, values = _reduction(core, call)
    dtype = dtypes.numpy(call.dtype)
    position = values.argmax(-1) if combine is np.maximum else values.argmin(-1)
    extreme = dtypes.bits(dtypes.cast(combine.reduce(values, -1), dtype))
    return _leading(core, call, np.stack([extreme, position.astype(extreme.dtype)], -1).view(dtype))
