"""Counts a launch's matrix arithmetic and memory traffic from the traced kernel, where the data does not decide them.

Each loop variable is an array along an axis of its own, so one pass over the tree covers every iteration.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuq_runner.languages.base import Work
from npuq_runner.languages.tilelang import ir
from npuq_runner.languages.tilelang.ir import READ, WRITE, Node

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


class _Unknown(Exception):
    pass


@dataclass(frozen=True)
class _Iterations:
    """The iterations of the enclosing loops, outermost first, in which a statement runs."""

    loops: tuple[int, ...] = ()
    mask: Any = True

    def total(self, amount: Any) -> int:
        each = _apply(operator.mul, self.mask, amount)
        shape = (1,) * (len(self.loops) - each.ndim) + each.shape
        unspanned = (length for length, spanned in zip(reversed(self.loops), shape, strict=True) if spanned == 1)
        return int(each.sum()) * math.prod(unspanned)


def count(function: Node, values: Mapping[str, Any]) -> Work:
    tally = _Tally(function, values)
    tally.visit(function.body, _Iterations())
    return Work(tally.flops or None, tally.traffic() or None, tally.operand_types <= {"float16", "bfloat16"})


class _Tally:
    """Where the data decides how often a statement runs, its iterations are None."""

    def __init__(self, function: Node, values: Mapping[str, Any]) -> None:
        self.flops: int | None = 0
        self.operand_types: set[str] = set()
        self._elements: Counter[tuple[Node, int]] | None = Counter()
        self._tensors = {buffer.data: buffer for buffer in function.buffer_map.values()}
        self._bound: dict[Node, Node] = {}
        self._ranges: dict[Node, tuple[Any, int, int, int]] = {}
        self._threads: list[Node] = []
        self._vector_cores: list[Node] = []
        self._values = {variable: values.get(str(variable.name)) for variable in function.params}
        for buffer in self._tensors.values():
            self._values |= dict(zip(buffer.shape, values.get(str(buffer.name), ()), strict=False))

    def traffic(self) -> int:
        bits = 0
        for (data, _), elements in (self._elements or {}).items():
            tensor = self._tensors[data]
            try:
                bits += min(elements, int(math.prod(map(self._value, tensor.shape)))) * ir.bits(tensor.dtype)
            except _Unknown:
                return 0
        return bits // 8

    def visit(self, node: Node, iterations: _Iterations | None) -> None:
        kind = ir.kind(node)
        if kind in ("Evaluate", "BufferStore", "Bind", "LetStmt"):
            self._statement(node, iterations)
        if kind == "SeqStmt":
            for child in node.seq:
                self.visit(child, iterations)
        elif kind == "For":
            if node.thread_binding is not None:
                self._note_lane(node.loop_var, node.thread_binding.thread_tag, "blockIdx")
            if node.kind == ir.tir().ForKind.PARALLEL:
                iterations = self._in_first(self._threads, iterations)
            self._loop(node.loop_var, node.min, node.extent, getattr(node, "step", None), node.body, iterations)
        elif kind == "AttrStmt" and node.attr_key == "thread_extent":
            self._note_lane(node.node.var, node.node.thread_tag, "blockIdx.x")
            self._loop(node.node.var, 0, node.value, None, node.body, iterations)
        elif kind == "IfThenElse":
            for branch, taken in ((node.then_case, True), (node.else_case, False)):
                self.visit(branch, self._where(node.condition, taken, iterations))
        elif kind.endswith("BlockRealize"):
            self.visit(node.block, iterations)
        elif hasattr(node, "body"):
            self.visit(node.body, None if kind == "While" else iterations)

    def _loop(
        self, variable: Node, start: Node, extent: Node, step: Node, body: Node, outer: _Iterations | None
    ) -> None:
        try:
            if outer is None or any(map(ir.leaves_loop, ir.nodes(body))):
                raise _Unknown
            stride = 1 if step is None else int(np.max(self._value(step)))
            lengths = -(-np.asarray(self._value(extent)) // stride)
            longest, depth = max(0, int(lengths.max())), len(outer.loops)
            self._ranges[variable] = (self._value(start), stride, longest, depth)
            mask = True if lengths.min() == longest else _apply(operator.lt, _axis(longest, depth), lengths)
            inner = _Iterations((*outer.loops, longest), _apply(np.logical_and, outer.mask, mask))
        except _Unknown:
            inner = None
        self.visit(body, inner)
        self._ranges.pop(variable, None)

    def _note_lane(self, variable: Node, tag: str, grid: str) -> None:
        """The adapter calls the two vector cores of a block `blockIdx.y`; elsewhere that is an axis of the grid."""
        if not tag.startswith(grid):
            (self._threads if tag.startswith("threadIdx") else self._vector_cores).append(variable)

    def _in_first(self, lanes: list[Node], iterations: _Iterations | None) -> _Iterations | None:
        """For work that the threads, or the vector cores, of a block do once between them."""
        for variable in lanes:
            if variable in self._ranges:
                iterations = self._where(ir.tir().EQ(variable, ir.tir().const(0, variable.dtype)), True, iterations)
        return iterations

    def _where(self, condition: Node, taken: bool, outer: _Iterations | None) -> _Iterations | None:
        try:
            holds = np.asarray(self._value(condition), dtype=bool) == taken
            return outer and _Iterations(outer.loops, _apply(np.logical_and, outer.mask, holds))
        except _Unknown:
            return None

    def _statement(self, statement: Node, iterations: _Iterations | None) -> None:
        if hasattr(statement, "var"):
            self._bound[statement.var] = statement.value
        if ir.kind(statement) == "BufferStore":
            self._move(statement.buffer.data, WRITE, [], iterations)
        nodes = ir.nodes(statement.value)
        corners = {node.args[0] for node in nodes if ir.access(node)}
        for node in nodes:
            if access := ir.access(node):
                self._move(access.data, access.mask, access.extents, self._in_first(self._threads, iterations))
            elif ir.kind(node) == "BufferLoad" and node not in corners:
                self._move(node.buffer.data, READ, [], iterations)
            elif ir.kind(node) == "Call" and (product := ir.product(node)):
                self._multiply(product, self._in_first(self._threads + self._vector_cores, iterations))

    def _move(self, data: Node, mask: int, extents: list[Node], iterations: _Iterations | None) -> None:
        if data not in self._tensors or self._elements is None:
            return
        try:
            for direction in (READ, WRITE):
                if mask & direction:
                    self._elements[data, direction] += self._total(extents, iterations)
        except _Unknown:
            self._elements = None

    def _multiply(self, product: ir.Product, iterations: _Iterations | None) -> None:
        self.operand_types.add(product.dtype)
        try:
            if self.flops is not None:
                self.flops += 2 * self._total(product.sizes, iterations)
        except _Unknown:
            self.flops = None

    def _total(self, factors: list[Node], iterations: _Iterations | None) -> int:
        if iterations is None:
            raise _Unknown
        amount = 1
        for factor in factors:
            amount = _apply(operator.mul, amount, self._value(factor))
        return iterations.total(amount)

    def _value(self, node: Node) -> Any:
        kind = ir.kind(node)
        if kind in ("int", "IntImm"):
            return int(node)
        if kind in _OPERATORS:
            return _apply(_OPERATORS[kind], self._value(node.a), self._value(node.b))
        if kind == "Cast":
            return self._value(node.value)
        if node in self._ranges:
            start, stride, length, depth = self._ranges[node]
            return _apply(operator.add, start, stride * _axis(length, depth))
        if node in self._bound:
            return self._value(self._bound[node])
        if isinstance(self._values.get(node), int):
            return self._values[node]
        raise _Unknown


def _axis(length: int, depth: int) -> Any:
    if length > _MAX_POINTS or depth >= 32:
        raise _Unknown
    return np.arange(length).reshape((length,) + (1,) * depth)


def _apply(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if math.prod(np.broadcast_shapes(np.shape(left), np.shape(right))) > _MAX_POINTS:
        raise _Unknown
    with np.errstate(all="ignore"):
        return np.asarray(operation(left, right))
