"""The operations that both dialects share: maths on elements, selection and control flow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import access, dtypes, elementary, ir, lanes, rounding
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.expressions import array, under
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.loops import leave
from npuq_emulator.interpreter.memory import Pointer
from npuq_emulator.interpreter.operations import LEAVING, Table

OPERATIONS = Table()
OPERATIONS.ignore("tirx.assume", "tirx.tvm_storage_sync", "tirx.prefetch")


def fma(left: Any, right: Any, addend: Any) -> Any:
    return left.astype(np.float64) * right + addend


def _rsqrt(values: Any) -> Any:
    return 1 / np.sqrt(values)


def _leading_zeros(values: Any) -> Any:
    return values.itemsize * 8 - np.frexp(dtypes.bits(values).astype(np.float64))[1]


def _ones(values: Any) -> Any:
    return np.unpackbits(np.ascontiguousarray(values[..., None]).view(np.uint8), axis=-1).sum(-1)


_LIKE_NUMPY = "ceil copysign cosh floor fmod hypot isfinite isinf isnan ldexp nextafter sinh sqrt trunc"
_LIKE_NUMPY += " bitwise_and bitwise_not bitwise_or bitwise_xor"

MATHS: dict[str, Callable[..., Any]] = {
    **{f"tirx.{name}": getattr(np, name) for name in _LIKE_NUMPY.split()},
    **{f"tirx.a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **{prefix + name: function for name, function in elementary.FUNCTIONS.items() for prefix in ("tirx.", "tl.__")},
    **dict.fromkeys(["tirx.exp10", "tl.__exp10"], lambda values: 10**values),
    **dict.fromkeys(["tirx.round", "tirx.nearbyint"], np.rint),
    **dict.fromkeys(["tirx.pow", "tl.pow_of_int"], np.power),
    **dict.fromkeys(["tirx.rsqrt", "tl.ieee_frsqrt"], _rsqrt),
    **dict.fromkeys(["tirx.fma", "tl.fma", "tl.ieee_fmaf"], fma),
    "tirx.Not": np.logical_not,
    "tirx.clz": _leading_zeros,
    "tirx.fabs": np.abs,
    "tirx.likely": lambda values: values,
    "tirx.popcount": _ones,
    "tirx.shift_left": np.left_shift,
    "tirx.shift_right": np.right_shift,
    "tl.fast_rcp": np.reciprocal,
    "tl.fmul": np.multiply,
    "tl.max_nan": np.maximum,
    "tl.min_nan": np.minimum,
    "tl.round_ties_away_from_zero": rounding.half_away,
}


@OPERATIONS.register(*MATHS, lanewise=True)
def _maths(core: Core, call: ir.Call) -> Any:
    operands = [dtypes.widen(array(core, arg)) for arg in call.args if arg.dtype != "handle"]
    return access.plain(dtypes.cast(MATHS[call.name](*operands), dtypes.numpy(call.dtype)))


@OPERATIONS.register("tirx.if_then_else", "tirx.Select", lanewise=True)
def _select(core: Core, call: ir.Call) -> Any:
    test, then, otherwise = call.args
    condition = core.eval(test)
    if not isinstance(condition, np.ndarray):
        return core.eval(then if condition else otherwise)
    if dtypes.split(test.dtype)[1] > 1:
        return np.where(condition, array(core, then), array(core, otherwise))
    chosen = condition[..., None] if dtypes.split(call.dtype)[1] > 1 else condition
    return np.where(chosen, under(core, condition, then), under(core, ~condition, otherwise))


@OPERATIONS.register("tirx.reinterpret", lanewise=True)
def _reinterpret(core: Core, call: ir.Call) -> Any:
    if "handle" in (call.dtype, call.args[0].dtype):
        return core.eval(call.args[0])  # An address is an integer either way.
    values = np.asarray(array(core, call.args[0]))
    if dtypes.split(call.args[0].dtype)[1] == 1:
        values = values[..., None]
    values = np.ascontiguousarray(values).view(dtypes.numpy(call.dtype))
    return values if dtypes.split(call.dtype)[1] > 1 else access.plain(values[..., 0])


@OPERATIONS.register("tl.infinity", lanewise=True)
def _infinity(core: Core, call: ir.Call) -> Any:
    return dtypes.scalar(float("inf"), call.dtype)


@OPERATIONS.register("tirx.large_uint_imm", lanewise=True)
def _large_integer(core: Core, call: ir.Call) -> int:
    return core.integer(call.args[0]) | core.integer(call.args[1]) << 32


@OPERATIONS.register("tirx.Ramp", lanewise=True)
def _ramp(core: Core, call: ir.Call) -> Any:
    base, stride = (np.asarray(array(core, arg))[..., None] for arg in call.args)
    return base + stride * np.arange(dtypes.split(call.dtype)[1], dtype=base.dtype)


@OPERATIONS.register("tirx.Broadcast", lanewise=True)
def _broadcast(core: Core, call: ir.Call) -> Any:
    return np.asarray(array(core, call.args[0]))[..., None].repeat(dtypes.split(call.dtype)[1], -1)


@OPERATIONS.register("tirx.Shuffle", lanewise=True)
def _shuffle(core: Core, call: ir.Call) -> Any:
    """Its arguments are vectors, and then the position in them of each of the result's elements."""
    width = dtypes.split(call.dtype)[1]
    elements = []
    for vector in call.args[:-width]:
        values = array(core, vector)
        elements += list(np.moveaxis(values, -1, 0)) if dtypes.split(vector.dtype)[1] > 1 else [values]
    chosen = [elements[core.integer(position)] for position in call.args[-width:]]
    return np.stack(np.broadcast_arrays(*chosen), -1) if width > 1 else access.plain(chosen[0])


@OPERATIONS.register("tl.access_ptr", "tirx.address_of", lanewise=True)
def _pointer(core: Core, call: ir.Call) -> Pointer:
    element: ir.Load = call.args[0]
    view = core.view(element.buffer)
    return Pointer(view, view.address([core.eval(index) for index in element.indices]))


@OPERATIONS.register(*LEAVING, lanewise=True, repeatable=False, blockwise=True)
def _leave(core: Core, call: ir.Call) -> None:
    leave(core, for_good=call.name != "tirx.continue_loop")


@OPERATIONS.register("tl.device_assert", "tl.device_assert_with_msg", lanewise=True)
def _assert(core: Core, call: ir.Call) -> None:
    if np.any(lanes.both(core.mask, np.logical_not(array(core, call.args[0])))):
        detail = "".join(f": {core.eval(message)}" for message in call.args[1:])
        raise Fault(Code.DEVICE_ASSERT, f"An assertion fails on {core.name}{detail}", "runtime_error")
