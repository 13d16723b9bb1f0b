"""Instructions that work on each element alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_emulator.ascend950.simd.operands import (
    REGISTER,
    active,
    as_predicate,
    instruction,
    mnemonic,
    operand,
    result,
    select,
)
from npuq_emulator.interpreter import dtypes, ir, registers
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.elementary import exp, log
from npuq_emulator.interpreter.scalars import fma


def _leaky(values: Array, slope: Array) -> Array:
    return np.where(values >= 0, values, values * slope)


_NUMERIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["vadd", "vadds"], np.add),
    **dict.fromkeys(["vmul", "vmuls"], np.multiply),
    **dict.fromkeys(["vmax", "vmaxs"], np.maximum),
    **dict.fromkeys(["vmin", "vmins"], np.minimum),
    **dict.fromkeys(["vlrelu", "vprelu"], _leaky),
    "vabs": np.abs,
    "vabsdif": lambda left, right: np.abs(left - right),
    "vdiv": np.divide,
    "vdup": lambda value: value,
    "vexp": exp,
    "vexpdif": lambda left, right: exp(left - right),
    "vln": log,
    "vneg": np.negative,
    "vrelu": lambda values: np.maximum(values, 0),
    "vsqrt": np.sqrt,
    "vsub": np.subtract,
}
_BITWISE: dict[str, np.ufunc] = {
    "vand": np.bitwise_and,
    "vor": np.bitwise_or,
    "vxor": np.bitwise_xor,
    "vnot": np.invert,
}
_FUSED: dict[str, Callable[[Array, Array, Array], Any]] = {
    **dict.fromkeys(["vmula", "vaxpy"], lambda held, left, right: (left, right, held)),
    "vmadd": lambda held, left, right: (held, left, right),
}

IN_PLACE = {f"tl.simd.{name}" for name in _FUSED}


def _operands(core: Core, call: ir.Call) -> tuple[list[Array], Array]:
    """Those before the predicate, which only mode names follow; and the active elements."""
    dtype = dtypes.numpy(call.dtype)
    *sources, predicate = (arg for arg in call.args if arg.dtype != "handle")
    return [operand(core, arg, dtype) for arg in sources], active(core, predicate, dtype.itemsize)


@instruction(*_NUMERIC)
def _numeric(core: Core, call: ir.Call) -> Array:
    sources, written = _operands(core, call)
    return result(core, call, _NUMERIC[mnemonic(call)](*map(dtypes.widen, sources)), written)


@instruction(*_BITWISE)
def _bitwise(core: Core, call: ir.Call) -> Array:
    sources, written = _operands(core, call)
    dtype = sources[0].dtype
    raw = sources if dtype.kind == "b" else map(dtypes.bits, sources)
    return result(core, call, _BITWISE[mnemonic(call)](*raw).view(dtype), written)


@instruction("vshl", "vshls", "vshr", "vshrs")
def _shift(core: Core, call: ir.Call) -> Array:
    (values, count), written = _operands(core, call)
    shift = np.left_shift if mnemonic(call).startswith("vshl") else np.right_shift
    return result(core, call, shift(values, count.astype(values.dtype)), written)


@instruction(*_FUSED)
def _fused(core: Core, call: ir.Call) -> None:
    """These update their first operand in place."""
    target: ir.Load = call.args[0].args[0]
    held = core.eval(target)
    left, right = (dtypes.widen(operand(core, arg, held.dtype)) for arg in call.args[1:3])
    factor, other, addend = _FUSED[mnemonic(call)](dtypes.widen(held), left, right)
    values = fma(factor, other, addend) if dtypes.is_float(held.dtype) else factor * other + addend
    kept = held if core.eval(call.args[4]) == "MODE_MERGING" else None
    updated = select(active(core, call.args[3], held.itemsize), dtypes.cast(values, held.dtype), kept)
    registers.write(core, target.buffer, target.indices, updated)


@instruction("vaddc", "vaddcs", "vsubc", "vsubcs")
def _with_carry(core: Core, call: ir.Call) -> tuple[Array, Array]:
    """A subtraction adds the complement, so its carry is set where it does not borrow."""
    subtracts = mnemonic(call).startswith("vsub")
    left, right = (dtypes.bits(core.eval(arg)) for arg in call.args[:2])
    carry = active(core, call.args[2], 4) if len(call.args) == 4 else subtracts
    total = left.astype(np.int64) + (~right if subtracts else right) + carry
    written = active(core, call.args[-1], 4)
    return as_predicate(written & (total >> 32 > 0)), result(core, call, total, written)


@instruction("vmull")
def _multiply_long(core: Core, call: ir.Call) -> tuple[Array, Array]:
    (left, right), written = _operands(core, call)
    product = left.astype(f"{left.dtype.kind}8") * right
    return result(core, call, product, written), result(core, call, product >> 32, written)


@instruction("vci")
def _ramp(core: Core, call: ir.Call) -> Array:
    dtype = dtypes.numpy(call.dtype)
    steps = np.arange(REGISTER // dtype.itemsize) * (1 if core.eval(call.args[1]) == "INC_ORDER" else -1)
    return dtypes.cast(dtypes.widen(operand(core, call.args[0], dtype)) + steps, dtype)


@instruction("vsel", "psel")
def _select(core: Core, call: ir.Call) -> Array:
    (chosen, others), flags = _operands(core, call)
    return select(flags, chosen, others)


@instruction("dhistv2", "chistv2")
def _histogram(core: Core, call: ir.Call) -> None:
    """Counts bytes into the lower or the upper 128 bins: each bin's own, or cumulatively."""
    target: ir.Load = call.args[0].args[0]
    bins = np.arange(REGISTER // 2) + core.integer(call.args[3]) * REGISTER // 2
    falls_in = np.equal if mnemonic(call) == "dhistv2" else np.less_equal
    counted = falls_in(core.eval(call.args[1])[..., None], bins) & core.eval(call.args[2])[..., None]
    registers.write(core, target.buffer, target.indices, core.eval(target) + counted.sum(-2, np.uint16))


@instruction("pair_get")
def _pair_get(core: Core, call: ir.Call) -> Any:
    return core.eval(call.args[0])[core.integer(call.args[1])]
