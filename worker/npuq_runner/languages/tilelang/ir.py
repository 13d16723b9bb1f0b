"""Reading a traced kernel. The two TileLangs bundle different TVMs, so nodes are told apart by class name."""

import sys
from dataclasses import dataclass
from typing import Any

Node = Any

READ, WRITE = 1, 2


def tir() -> Any:
    tvm = sys.modules["tilelang"].tvm
    return tvm.tirx if hasattr(tvm, "tirx") else tvm.tir


def kind(node: Node) -> str:
    return type(node).__name__


def nodes(root: Node) -> list[Node]:
    """Every statement and expression under `root`, children first."""
    found: list[Node] = []
    tir().stmt_functor.post_order_visit(root, found.append)
    return found


def operation(call: Node) -> str:
    """What a call does, without its namespace: `gemm`, `ascend_copy`, or an external function's name."""
    name = str(getattr(call.op, "name", ""))
    if name.endswith("call_extern"):
        name = str(call.args[0].value)
    return name.partition("<")[0].rpartition(".")[2]


@dataclass(frozen=True)
class Access:
    """A call's operand that is a piece of a buffer."""

    data: Node
    """The buffer's storage variable, which its views share."""
    mask: int
    extents: list[Node]


def access(node: Node) -> Access | None:
    if kind(node) != "Call":
        return None
    name, args = operation(node), list(node.args)
    if name == "region":
        return Access(args[0].buffer.data, int(args[1]), args[2:])
    if name == "access_ptr" and kind(args[0]) == "BufferLoad":
        return Access(args[0].buffer.data, int(args[2]), args[1:2])
    if name == "tvm_access_ptr":
        return Access(args[1], int(args[4]), args[3:4])
    if name == "address_of" and kind(args[0]) == "BufferLoad":
        return Access(args[0].buffer.data, READ | WRITE, [])
    return None


@dataclass(frozen=True)
class Product:
    """A matrix product, whose sizes multiply to M x N x K."""

    sizes: list[Node]
    dtype: str


def product(call: Node) -> Product | None:
    name, args = operation(call), list(call.args)
    if name in ("gemm", "gemm_blockscaled") and len(args) > 7:
        return Product(args[5:8], str(args[0].args[0].buffer.dtype))
    if name in ("ascend_gemm_v0", "ascend_mma"):
        # The adapter writes them into a C++ template, as `gemm_v0<half, float, M, N, K, ...>`; `mma` takes K last.
        operand, *template = args[0].value.partition("<")[2].rstrip(">").split(", ")
        sizes = [int(word) for word in template if word.isdigit()]
        dtype = {"half": "float16", "bfloat16_t": "bfloat16"}.get(operand, operand)
        return Product(sizes if len(sizes) == 3 else [*sizes, args[-1]], dtype)
    return None


def leaves_loop(node: Node) -> bool:
    return kind(node) == "Call" and operation(node) in ("loop_break", "break_loop", "continue_loop", "thread_return")


def bits(dtype: Any) -> int:
    parsed = sys.modules["tilelang"].tvm.DataType(str(dtype))
    return max(int(parsed.bits), 8 if str(dtype) == "bool" else 1) * int(parsed.lanes)


def location(node: Node) -> tuple[str, int] | None:
    """The file and line that a statement or a kernel was traced from. Only mainline records them."""
    spans = sys.modules.get("tilelang.ir")
    if spans is None or not hasattr(spans, "get_stmt_span"):
        return None
    span = spans.get_prim_func_span(node) if kind(node) == "PrimFunc" else spans.get_stmt_span(node)
    return None if span is None else (str(span.source_name.name), int(span.line))
