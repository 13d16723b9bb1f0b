"""What a traced kernel's calls do, in either TileLang."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from npuq_base.tir import Node, kind, nodes

READ, WRITE = 1, 2
_PRODUCTS = ("gemm", "gemm_blockscaled", "gemm_v0", "mma", "ascend_gemm_v0", "ascend_mma")


def operation(call: Node) -> str:
    """What a call does, without its namespace: `gemm`, `ascend_copy`, or an external function's name."""
    name = str(getattr(call.op, "name", ""))
    if name.endswith("call_extern"):
        name = str(call.args[0].value)
    return name.partition("<")[0].rpartition(".")[2]


@dataclass(frozen=True)
class Access:
    """A call's operand that is a piece of a buffer."""

    buffer: Node
    """Or, behind the adapter's pointers, only its storage and type."""
    mask: int
    extents: list[Node]
    corner: Sequence[Node] = ()

    @property
    def data(self) -> Node:
        """The buffer's storage variable, which its views share."""
        return self.buffer.data


def access(node: Node) -> Access | None:
    if kind(node) != "Call":
        return None
    name, args = operation(node), list(node.args)
    if name == "region":
        return Access(args[0].buffer, int(args[1]), args[2:], list(args[0].indices))
    if name == "access_ptr" and kind(args[0]) == "BufferLoad":
        return Access(args[0].buffer, int(args[2]), args[1:2])
    if name == "tvm_access_ptr":
        return Access(SimpleNamespace(data=args[1], dtype=args[0].dtype, shape=()), int(args[4]), args[3:4])
    if name == "address_of" and kind(args[0]) == "BufferLoad":
        return Access(args[0].buffer, READ | WRITE, [])
    return None


def is_one(extent: Node) -> bool:
    return kind(extent) == "IntImm" and int(extent) == 1


def is_same_matrix(source: Access, target: Access) -> bool:
    """Whether a copy puts a matrix, as it is, at the top left of its target."""
    shapes = [[str(extent) for extent in each.extents if not is_one(extent)] for each in (source, target)]
    return shapes[0] == shapes[1] and len(shapes[0]) == 2 and [str(each) for each in target.corner[-2:]] == ["0", "0"]


def is_shared_by_cores(call: Node) -> bool:
    """Each vector core does half of a `T.dual_copy`."""
    return "dual_dst_ctl" in (getattr(call, "annotations", None) or {})


@dataclass(frozen=True)
class Product:
    operands: list[Access]
    result: Access
    sizes: list[Node]
    """M, N and K."""
    transposed: tuple[bool, bool] | None = None
    """Of each operand, where that is known."""
    step: int = 0
    """The adapter's `kL0Size`, if it was given."""

    @property
    def bits(self) -> int:
        return bits(self.operands[0].buffer.dtype)


def product(call: Node) -> Product | None:
    if kind(call) != "Call" or (name := operation(call)) not in _PRODUCTS:
        return None
    args = list(call.args)
    left, right, result = [each for each in map(access, args) if each][:3]
    if name in ("gemm", "gemm_blockscaled"):
        return Product([left, right], result, args[5:8], (bool(args[3]), bool(args[4])))
    if name in ("gemm_v0", "mma"):  # As the emulator traces the adapter's.
        transposed = bool(args[4]), bool(args[5])
        sizes = [*result.extents[-2:], left.extents[-1 - transposed[0]]]
        return Product([left, right], result, sizes, transposed, int(args[7]) if name == "gemm_v0" else 0)
    # The adapter writes them into a C++ template, as `gemm_v0<half, float, M, N, K, ...>`; `mma` takes K last.
    sizes = [int(word) for word in args[0].value.partition("<")[2].rstrip(">").split(", ") if word.isdigit()]
    return Product([left, right], result, [*sizes, args[-1]][:3], step=sum(sizes[3:4]))


def leaves_loop(node: Node) -> bool:
    return kind(node) == "Call" and operation(node) in ("loop_break", "break_loop", "continue_loop", "thread_return")


def may_leave(statement: Node) -> bool:
    return any(map(leaves_loop, nodes(statement)))


def is_break(statement: Node) -> bool:
    return kind(statement) == "Evaluate" and leaves_loop(statement.value) and "break" in operation(statement.value)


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
