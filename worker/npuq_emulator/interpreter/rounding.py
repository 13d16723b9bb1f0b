"""Conversions in each of the chips' rounding modes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array


def half_away(values: Any) -> Any:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "RINT": np.rint,
    "ROUND": half_away,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
}


def directed(values: Array, nearest: Array, mode: str) -> Array:
    """Choose between the two floats that enclose each value. Those of one sign are ordered as their bits are."""
    size = np.abs(values.astype(np.float64))
    inner = dtypes.bits(nearest) - (np.abs(nearest.astype(np.float64)) > size)
    below, above = (np.abs(each.view(nearest.dtype).astype(np.float64)) for each in (inner, inner + 1))
    outward = {
        "ROUND": above - size <= size - below,
        "FLOOR": values < 0,
        "CEIL": values > 0,
        "TRUNC": False,
        "ODD": inner % 2 == 0,
    }[mode]
    return np.asarray(inner + (outward & (below < size))).view(nearest.dtype)
