"""Counts a launch's blocks, matrix arithmetic and memory traffic from the traced kernel."""

import math
import operator
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from npuq_base import tir
from npuq_base.tir import Node
from npuq_runner.languages.tilelang import ir
from npuq_runner.languages.tilelang.ir import READ, WRITE
from npuq_runner.languages.tilelang.iterations import Integers, Iterations, Unknown, apply
from npuq_runner.work import Work


def count(function: Node, values: Mapping[str, Any], cube_buffers: set[Node]) -> Work:
    """`values` holds each parameter by name: the shape of a tensor, or a scalar."""
    tally = _Tally(function, values, cube_buffers)
    tally.visit(function.body, Iterations())
    is_one_vector_core = not (cube_buffers or tally.vector_cores)
    read, written, unique = tally.traffic()
    useful = tally.useful_flops if tally.flops is not None else None
    bits = min(tally.operand_bits, default=None)
    return Work(tally.blocks, is_one_vector_core, tally.flops, useful, bits, read, written, unique)


class _Tally:
    """Where the data decides how often a statement runs, its iterations are None."""

    def __init__(self, function: Node, values: Mapping[str, Any], cube_buffers: set[Node]) -> None:
        self.blocks: int | None = 0
        self.flops: int | None = 0
        self.useful_flops: int | None = 0
        self.operand_bits: set[int] = set()
        self.vector_cores: list[Node] = []
        self._threads: list[Node] = []
        self._cube_buffers = cube_buffers
        self._bits: Counter[tuple[Node, int]] | None = Counter()
        self._tensors = {buffer.data: buffer for buffer in function.buffer_map.values()}
        self._filled: dict[Node, tuple[tuple[int, ...], list[Any]] | None] = {}
        """Of each tile that a load has left partly empty: in which loops, and the rows and columns that hold data."""
        given = {variable: values.get(str(variable.name)) for variable in function.params}
        for buffer in self._tensors.values():
            given |= dict(zip(buffer.shape, values.get(str(buffer.name), ()), strict=False))
        self._integers = Integers(given)
        self._value = self._integers.value

    def traffic(self) -> tuple[int | None, ...]:
        """The bytes that are read, those that are written, and those that would be if none moved twice."""
        if self._bits is None:
            return None, None, None
        read, written = (
            sum(bits for (_, way), bits in self._bits.items() if way == each) // 8 for each in (READ, WRITE)
        )
        try:
            sizes = {
                data: math.prod(map(self._value, each.shape)) * ir.bits(each.dtype)
                for data, each in self._tensors.items()
            }
        except Unknown:
            return read, written, None
        return read, written, sum(min(bits, int(sizes[data])) for (data, _), bits in self._bits.items()) // 8

    def visit(self, node: Node, iterations: Iterations | None) -> Iterations | None:
        """Gives the iterations that go on to the next statement, which are fewer after a `break`."""
        kind = tir.kind(node)
        if kind in ("Evaluate", "BufferStore", "Bind", "LetStmt"):
            self._statement(node, iterations)
        if kind == "SeqStmt":
            for child in node.seq:
                iterations = self.visit(child, iterations)
        elif kind == "For":
            inner = (
                self._in_first(self._threads, iterations) if node.kind == tir.module().ForKind.PARALLEL else iterations
            )
            tag = node.thread_binding.thread_tag if node.thread_binding is not None else ""
            self._loop(node.loop_var, tag, node.min, node.extent, getattr(node, "step", None), node.body, inner)
        elif kind == "AttrStmt" and node.attr_key == "thread_extent":
            self._loop(node.node.var, node.node.thread_tag, 0, node.value, None, node.body, iterations)
        elif kind == "IfThenElse":
            return self._branch(node, iterations)
        elif kind.endswith("BlockRealize"):
            return self.visit(node.block, iterations)
        elif kind == "While":
            self.visit(node.body, None)
        elif hasattr(node, "body"):
            return self.visit(node.body, iterations)
        return None if kind == "Evaluate" and ir.leaves_loop(node.value) else iterations

    def _branch(self, node: Node, outer: Iterations | None) -> Iterations | None:
        try:
            holds = np.asarray(self._value(node.condition), dtype=bool)
            branches = [outer and outer.where(holds), outer and outer.where(~holds)]
        except Unknown:
            branches = [None, None]
        if outer and branches[0] and ir.is_break(node.then_case) and node.else_case is None:
            has_left = np.logical_or.accumulate(holds) if holds.ndim == len(outer.loops) else holds
            return outer.where(~has_left)
        for body, inner in zip((node.then_case, node.else_case), branches, strict=True):
            if body is not None and (self.visit(body, inner) is not inner or (inner is None and ir.may_leave(body))):
                outer = None
        return outer

    def _loop(
        self, variable: Node, tag: str, start: Node, extent: Node, step: Node, body: Node, outer: Iterations | None
    ) -> None:
        inner = None
        with suppress(Unknown):
            inner = outer and self._integers.enter(variable, start, extent, step, outer)
        if tag == "blockIdx.x":
            self.blocks = None if inner is None or self.blocks is None else self.blocks + inner.total([])
        elif tag:  # The adapter calls the two vector cores of a block `blockIdx.y`.
            (self._threads if tag.startswith("threadIdx") else self.vector_cores).append(variable)
        # What a loop leaves early, where the data says so, may or may not have run before.
        if self.visit(body, inner) is None and inner is not None:
            self.visit(body, None)
        self._integers.leave(variable)

    def _in_first(self, lanes: list[Node], iterations: Iterations | None) -> Iterations | None:
        """For work that the threads, or the vector cores, of a block do once between them."""
        for variable in filter(self._integers.is_running, lanes):
            iterations = iterations and iterations.where(apply(operator.eq, self._value(variable), 0))
        return iterations

    def _statement(self, statement: Node, iterations: Iterations | None) -> None:
        if hasattr(statement, "var"):
            self._integers.bound[statement.var] = statement.value
        if tir.kind(statement) == "BufferStore":
            self._move(ir.Access(statement.buffer, WRITE, []), [], iterations)
        nodes = tir.nodes(statement.value)
        accesses = {node: access for node in nodes if (access := ir.access(node))}
        corners = {node.args[0] for node in accesses}
        for node in nodes:
            if tir.kind(node) == "BufferLoad" and node not in corners:
                self._move(ir.Access(node.buffer, READ, []), [], iterations)
        if not accesses:
            return
        is_once = ir.is_shared_by_cores(statement.value) or any(e.data in self._cube_buffers for e in accesses.values())
        iterations = self._in_first(self._threads + (self.vector_cores if is_once else []), iterations)
        if product := ir.product(statement.value):
            self._multiply(product, iterations)
            return
        operands = list(accesses.values())
        for access in operands:
            self._move(access, self._within(access, iterations), iterations)
        if len(operands) == 2 and operands[1].data in self._cube_buffers:
            self._fill(operands[0], operands[1], iterations)

    def _within(self, access: ir.Access, iterations: Iterations | None) -> list[Any] | None:
        """How much of each of its axes holds data: a tensor's edges cut it, and so does a tile's padding."""
        try:
            extents = [self._value(each) for each in access.extents]
            limits = [
                self._value(each) for each in access.buffer.shape if access.corner and access.data in self._tensors
            ]
        except Unknown:
            return None
        if access.data in self._filled:
            loops, limits = self._filled[access.data] or ((), [])
            if not (limits and access.corner and iterations and iterations.loops[: len(loops)] == loops):
                return None
        for axis in range(-min(len(limits), len(extents)), 0):
            with suppress(Unknown):  # A corner that the data chooses is taken to lie inside.
                room = apply(operator.sub, limits[axis], self._value(access.corner[axis]))
                extents[axis] = apply(np.maximum, apply(np.minimum, extents[axis], room), 0)
        return extents

    def _fill(self, source: ir.Access, tile: ir.Access, iterations: Iterations | None) -> None:
        self._filled.pop(tile.data, None)
        if source.data not in self._tensors and source.data not in self._filled:
            return
        valid = self._within(source, iterations)
        if valid is None or iterations is None:
            self._filled[tile.data] = None
        elif any(np.any(each != self._value(extent)) for each, extent in zip(valid, source.extents, strict=True)):
            matrix = [each for each, extent in zip(valid, source.extents, strict=True) if not ir.is_one(extent)]
            self._filled[tile.data] = (iterations.loops, matrix) if ir.is_same_matrix(source, tile) else None

    def _move(self, access: ir.Access, extents: list[Any] | None, iterations: Iterations | None) -> None:
        if access.data not in self._tensors or self._bits is None:
            return
        try:
            if extents is None or iterations is None:
                raise Unknown
            for direction in (READ, WRITE):
                if access.mask & direction:
                    self._bits[access.data, direction] += iterations.total(extents) * ir.bits(access.buffer.dtype)
        except Unknown:
            self._bits = None

    def _multiply(self, product: ir.Product, iterations: Iterations | None) -> None:
        self.operand_bits.add(product.bits)
        try:
            if iterations is None or self.flops is None:
                raise Unknown
            flops = 2 * iterations.total(map(self._value, product.sizes))
            self.flops += flops
        except Unknown:
            self.flops = None
            return
        is_whole = not any(each.data in self._filled for each in product.operands)
        left, right = (self._within(each, iterations) for each in product.operands)
        if self.useful_flops is not None and is_whole:
            self.useful_flops += flops
        elif self.useful_flops is not None and left and right and product.transposed:
            (m, k), (depth, n) = (
                e[-2:][:: -1 if t else 1] for e, t in zip((left, right), product.transposed, strict=True)
            )
            self.useful_flops += 2 * iterations.total([m, n, apply(np.minimum, k, depth)])
        else:
            self.useful_flops = None
