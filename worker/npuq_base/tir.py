"""Walks a traced kernel. The two TileLangs bundle different TVMs, so nodes are told apart by class name."""

import importlib
import math
import sys
from typing import Any

Node = Any


def is_mainline() -> bool:
    """Both TileLangs go by one name, and differ in the TVM that they bundle."""
    return hasattr(importlib.import_module("tilelang").tvm, "tirx")


def module() -> Any:
    tvm = sys.modules["tilelang"].tvm
    return tvm.tirx if is_mainline() else tvm.tir


def kind(node: Node) -> str:
    return type(node).__name__


def nodes(root: Node, *kinds: str) -> list[Node]:
    """Every statement and expression under `root`, or those of these kinds, children first."""
    found: list[Node] = []
    module().stmt_functor.post_order_visit(root, found.append)
    return [node for node in found if kind(node) in kinds] if kinds else found


def allocated(root: Node) -> list[Node]:
    """The buffers that the blocks under `root` allocate."""
    return [buffer for block in nodes(root, "Block", "SBlock") for buffer in block.alloc_buffers]


def elements(buffer: Node) -> int:
    """0 if its shape is known only at a launch."""
    return math.prod(int(size) if kind(size) == "IntImm" else 0 for size in buffer.shape)
