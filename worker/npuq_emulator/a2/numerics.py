"""The vector unit's conversions. Narrow floats are computed in float32, and rounded when they are stored."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from npuq_emulator.interpreter.dtypes import Array, DType, cast, is_float, widen


def _away_from_zero(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ROUND": _away_from_zero,
}


def exp(values: Any) -> Array:
    """On the chip a kernel and torch's operators share one exponential, and tests count on its last bit."""
    array = np.array(values, np.float32)
    torch.from_numpy(array).exp_()
    return np.where(np.isnan(array), values, array)  # A NaN keeps its tag.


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
            values = _TO_INTEGER.get(rounding, np.rint)(np.nan_to_num(values.astype(np.float64)))
        limits = np.iinfo(dtype)
        return np.asarray((values if is_float(source) else values.astype(np.int64)).clip(limits.min, limits.max))
    if source == dtype and rounding != "NONE":
        return _TO_INTEGER.get(rounding, np.rint)(values)
    if rounding in ("NONE", "RINT"):
        return values
    return _directed(values.astype(np.float64), dtype, rounding)


def _directed(exact: Array, dtype: DType, rounding: str) -> Array:
    """Choose between the two neighbours of `exact` in a float type. Their bits count up with their magnitude."""
    nearest = exact.astype(dtype)
    bits = nearest.view(f"u{dtype.itemsize}")
    inner = bits - (np.abs(nearest.astype(np.float64)) > np.abs(exact))
    below, above = (np.abs(each.view(dtype).astype(np.float64)) for each in (inner, inner + 1))
    outwards = {
        "TRUNC": False,
        "FLOOR": exact < 0,
        "CEIL": exact > 0,
        "ROUND": np.abs(exact) - below >= above - np.abs(exact),
        "ODD": inner % 2 == 0,
    }[rounding]
    chosen: Array = inner + (outwards & (below < np.abs(exact)))
    return chosen.view(dtype)
