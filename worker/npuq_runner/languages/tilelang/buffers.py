"""A traced kernel's on-chip buffers, and which memory each lies in."""

import re
from typing import Any

from npuq_base import capacity, tir
from npuq_base.tir import Node
from npuq_runner.languages.tilelang import ir

_OF_THE_ADAPTER = {"wmma.matrix_a": "l0a", "wmma.matrix_b": "l0b", "wmma.accumulator": "l0c"}
_STEP_OF_MAINLINE = re.compile(r"gemm_l1<(\d+), (\d+), (\d+), (\d+)")
"""Its template takes M, K, N, and how much of K goes to L0 at a time."""
_STEP_OF_THE_ADAPTER = 128


class Buffers:
    def __init__(self, function: Node) -> None:
        nodes = tir.nodes(function.body)
        accessed = (node.buffer for node in nodes if tir.kind(node) in ("BufferLoad", "BufferStore"))
        self._buffers: dict[Node, Node] = {}
        for buffer in (*tir.allocated(function.body), *accessed):
            self._buffers.setdefault(buffer.data, buffer)
        self._products = [product for node in nodes if (product := ir.product(node))]
        self._is_pipelined = any(int(n.annotations.get("num_stages", 0)) > 1 for n in nodes if tir.kind(n) == "For")
        self._memories = {
            data: capacity.memory_of(buffer.scope()) or _OF_THE_ADAPTER.get(buffer.scope())
            for data, buffer in self._buffers.items()
        }
        # The adapter puts a buffer where a product needs it.
        for product in self._products:
            self._memories[product.result.data] = "l0c"
            for operand, memory in zip(product.operands, ("l0a", "l0b"), strict=True):
                declared = self._memories.get(operand.data)
                self._memories[operand.data] = "l1" if declared == "ub" else declared or memory
        self.of_the_cube = {data for data, memory in self._memories.items() if memory not in ("ub", None)}

    def describe(self, scheduled: dict[str, int], source: str) -> list[dict[str, Any]]:
        """Only the 950's scheduler says how many versions it makes of a pipelined buffer."""
        listed = []
        for data, buffer in self._buffers.items():
            if (memory := self._memories[data]) and (elements := tir.elements(buffer)):
                versions: int | None = max(scheduled.get(str(data.name), 0) // elements, 1)
                versions = None if self._is_pipelined and not scheduled else versions
                listed.append(_entry(str(buffer.name), memory, elements * ir.bits(buffer.dtype) // 8, versions))
        return listed + self._staging(source)

    def _staging(self, source: str) -> list[dict[str, Any]]:
        """A product from L1 takes its operands through L0A and L0B, a step of K at a time, in two versions."""
        steps = {(m, n, k): step for m, k, n, step in (map(int, each) for each in _STEP_OF_MAINLINE.findall(source))}
        sizes = {"l0a": 0, "l0b": 0}
        for product in self._products:
            if self._memories[product.operands[0].data] == "l1" and all(
                tir.kind(e) in ("int", "IntImm") for e in product.sizes
            ):
                m, n, k = map(int, product.sizes)
                step_bytes = steps.get((m, n, k), min(k, product.step or _STEP_OF_THE_ADAPTER)) * product.bits // 8
                sizes = {"l0a": max(sizes["l0a"], m * step_bytes), "l0b": max(sizes["l0b"], n * step_bytes)}
        return [_entry("(a product's operand)", memory, size, 2) for memory, size in sizes.items() if size]


def _entry(name: str, memory: str, size: int, versions: int | None) -> dict[str, Any]:
    return {"name": name, "memory": memory, "bytes": size, "versions": versions}
