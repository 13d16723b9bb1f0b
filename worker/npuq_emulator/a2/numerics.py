"""The vector unit's conversions. Narrow floats are computed in float32, and rounded when they are stored."""

from typing import Any

import numpy as np

from npuq_emulator.interpreter.dtypes import Array, DType, cast, is_float, widen
from npuq_emulator.interpreter.rounding import TO_INTEGER, directed


def assign(target: Array, values: Array) -> None:
    target[...] = cast(values, target.dtype)


def scalar(value: Any, dtype: DType) -> Any:
    """`value` as C would convert it to `dtype`, then widened."""
    return widen(cast(value, dtype))[()]


def convert(values: Array, dtype: DType, rounding: str) -> Array:
    """`values`, rounded so that storing them as `dtype` does the rest. Integers saturate."""
    source, values = values.dtype, np.asarray(widen(values))
    if not is_float(dtype):
        if is_float(source):
            values = TO_INTEGER.get(rounding, np.rint)(np.nan_to_num(values.astype(np.float64)))
        limits = np.iinfo(dtype)
        return np.asarray((values if is_float(source) else values.astype(np.int64)).clip(limits.min, limits.max))
    if source == dtype and rounding != "NONE":
        return TO_INTEGER.get(rounding, np.rint)(values)
    if rounding in ("NONE", "RINT"):
        return values
    return directed(values, values.astype(np.float64).astype(dtype), rounding)
