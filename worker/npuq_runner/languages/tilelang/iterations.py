"""The values of a traced kernel's integers in all iterations at once, where the data does not decide them.

Each loop variable is an array along an axis of its own, so one pass over the tree covers every iteration.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuq_base import tir
from npuq_base.tir import Node
from npuq_runner.languages.tilelang import ir

_MAX_POINTS = 2**22
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Mod": np.fmod,
    "Min": np.minimum,
    "Max": np.maximum,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "And": np.logical_and,
    "Or": np.logical_or,
}


class Unknown(Exception):
    pass


@dataclass(frozen=True)
class Iterations:
    """The iterations of the enclosing loops, outermost first, in which a statement runs."""

    loops: tuple[int, ...] = ()
    mask: Any = True

    def where(self, holds: Any) -> "Iterations":
        return Iterations(self.loops, apply(np.logical_and, self.mask, holds))

    def total(self, factors: Iterable[Any]) -> int:
        """The sum of their product."""
        each = np.asarray(self.mask)
        for factor in factors:
            each = apply(operator.mul, each, factor)
        shape = (1,) * (len(self.loops) - each.ndim) + each.shape
        unspanned = (length for length, spanned in zip(reversed(self.loops), shape, strict=True) if spanned == 1)
        return int(each.sum()) * math.prod(unspanned)


class Integers:
    def __init__(self, given: dict[Node, Any]) -> None:
        self.bound: dict[Node, Node] = {}
        self._given = given
        self._ranges: dict[Node, tuple[Any, int, int, int]] = {}

    def enter(self, variable: Node, start: Node, extent: Node, step: Node, outer: Iterations) -> Iterations:
        stride = 1 if step is None else int(np.max(self.value(step)))
        lengths = -(-np.asarray(self.value(extent)) // stride)
        longest, depth = max(0, int(lengths.max())), len(outer.loops)
        self._ranges[variable] = (self.value(start), stride, longest, depth)
        mask = True if lengths.min() == longest else apply(operator.lt, _axis(longest, depth), lengths)
        return Iterations((*outer.loops, longest), outer.mask).where(mask)

    def leave(self, variable: Node) -> None:
        self._ranges.pop(variable, None)

    def is_running(self, variable: Node) -> bool:
        return variable in self._ranges

    def value(self, node: Node) -> Any:
        kind = tir.kind(node)
        if kind in ("int", "IntImm"):
            return int(node)
        if kind in _OPERATORS:
            return apply(_OPERATORS[kind], self.value(node.a), self.value(node.b))
        if kind in ("Cast", "Ramp"):
            return self.value(node.base if kind == "Ramp" else node.value)
        if kind == "Not":
            return np.logical_not(self.value(node.a))
        if kind == "Call" and ir.operation(node) == "if_then_else":
            return np.where(*map(self.value, node.args))
        if node in self._ranges:
            start, stride, length, depth = self._ranges[node]
            return apply(operator.add, start, stride * _axis(length, depth))
        if node in self.bound:
            return self.value(self.bound[node])
        if isinstance(self._given.get(node), int):
            return self._given[node]
        raise Unknown


def _axis(length: int, depth: int) -> Any:
    if length > _MAX_POINTS or depth >= 32:
        raise Unknown
    return np.arange(length).reshape((length,) + (1,) * depth)


def apply(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """A result that is the same in every iteration is kept as one number."""
    if math.prod(np.broadcast_shapes(np.shape(left), np.shape(right))) > _MAX_POINTS:
        raise Unknown
    with np.errstate(all="ignore"):
        result = np.asarray(operation(left, right))
    return result.flat[0] if result.size and (result == result.flat[0]).all() else result
