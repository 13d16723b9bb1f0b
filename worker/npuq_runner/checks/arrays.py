"""An output that has left torch for numpy: an array that keeps its trace."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch.utils._pytree import tree_map_only

from npuq_runner.checks.trace import UNTRACED, Trace

Follow = Callable[[str, Any, Callable[[], Any]], Any]
"""Runs an operation of that name on those operands, and gives its result with a trace."""


class array(np.ndarray[Any, Any]):
    """It has this name so that it prints as any array does."""

    follow: ClassVar[Follow]
    npuq_trace: Trace = UNTRACED

    def __array_finalize__(self, source: Any) -> None:
        self.npuq_trace = source.npuq_trace if isinstance(source, array) else UNTRACED

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else "sum"
        result = array.follow(name, inputs, partial(getattr(ufunc, method), *_plain(inputs), **_plain(options)))
        return options["out"][0] if type(result) is np.ndarray and "out" in options else result

    def __array_function__(self, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return array.follow(func.__name__, [args, kwargs], partial(func, *_plain(args), **_plain(kwargs)))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def nonzero(self) -> Any:
        return np.nonzero(self)

    def tobytes(self, order: Any = "C") -> Any:
        return array.follow("tobytes", [self], partial(_plain(self).tobytes, order))

    def tolist(self) -> Any:
        return array.follow("tolist", [self], _plain(self).tolist)


def traced(values: np.ndarray[Any, Any], trace: Trace) -> array:
    result = values.view(array)
    result.npuq_trace = trace
    return result


def trace_of(values: np.ndarray[Any, Any]) -> Trace:
    """A plain view of one of our arrays still has it for a base."""
    base: Any = values
    while isinstance(base, np.ndarray) and not isinstance(base, array):
        base = base.base
    trace = base.npuq_trace if isinstance(base, array) else UNTRACED
    return trace.selected(values.size, (values.ctypes.data, values.shape, values.strides))


def _plain(values: Any) -> Any:
    return tree_map_only(array, lambda each: each.view(np.ndarray), values)
