"""`T.simd.vcvt`."""

import numpy as np

from npuq_emulator.ascend950.simd.operands import active, instruction, result, select, spread
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array, DType
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.rounding import TO_INTEGER, directed

_PARTS = {"PART_EVEN": 0, "PART_ODD": 1, "PART_P0": 0, "PART_P1": 1, "PART_P2": 2, "PART_P3": 3}
_MODES = {"R": "RINT", "A": "ROUND", "F": "FLOOR", "C": "CEIL", "Z": "TRUNC", "O": "ODD"}


@instruction("vcvt")
def _convert(core: Core, call: ir.Call) -> Array:
    """A part says which of the narrow elements in each wide one's place is read or written."""
    values, dtype = core.eval(call.args[0]), dtypes.numpy(call.dtype)
    controls = [core.eval(arg) for arg in call.args[2:]]
    part = next((_PARTS[each] for each in controls if each in _PARTS), 0)
    rounding = next((each for each in controls if each.startswith("ROUND_")), "ROUND_R")
    written = active(core, call.args[1], values.itemsize)
    if dtype is dtypes.FLOAT4:
        pairs = dtypes.packed(select(written, _rounded(dtypes.widen(values), dtype, rounding, saturates=True)))
        return result(
            core, call, spread(pairs, 4, part).view(dtype), spread(written[..., ::2] | written[..., 1::2], 4, part)
        )
    if values.dtype is dtypes.FLOAT4:
        values, written = dtypes.unpacked(values[..., part::4]), written[..., part::4].repeat(2, -1)
    elif (step := dtype.itemsize // values.itemsize) > 1:
        values, written = values[..., part::step], written[..., part::step]
    converted = _rounded(dtypes.widen(values), dtype, rounding, "RS_ENABLE" in controls)
    if (step := values.itemsize // dtype.itemsize) > 1:
        converted, written = spread(converted, step, part), spread(written, step, part)
    return result(core, call, converted, written)


def _rounded(values: Array, dtype: DType, rounding: str, saturates: bool) -> Array:
    (low, high), mode = dtypes.limits(dtype), _MODES.get(rounding.removeprefix("ROUND_"))
    if mode is None:
        raise Unsupported(f"T.simd.vcvt with {rounding}")
    if dtypes.is_float(dtype):
        if saturates:
            values = np.where(np.isinf(values) & (dtype.itemsize > 1), values, np.clip(values, low, high))
        nearest = dtypes.cast(values, dtype) if dtype.itemsize > 1 else values.astype(dtype)
        return nearest if mode == "RINT" else directed(values, nearest, mode)
    if not dtypes.is_float(values.dtype):
        whole = values.astype(np.int64)
    elif mode in TO_INTEGER:
        whole = np.nan_to_num(TO_INTEGER[mode](values.astype(np.float64)))
    else:
        raise Unsupported(f"T.simd.vcvt to an integer with {rounding}")
    return (np.clip(whole, low, high) if saturates else whole).astype(np.int64).astype(dtype)
