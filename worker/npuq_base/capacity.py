"""On-chip memory: what a chip has, and what a kernel takes. TileLang compares them only in loops that it pipelines."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from npuq_base.chips import ASCEND_950, SIMT_RESERVE
from npuq_base.findings import Code, Finding, SourceLocation

Usage = dict[str, tuple[int, int]]
"""The bytes used and the bytes available, per core, by memory."""

_REFUSAL = re.compile(
    r'scope "(?P<scope>[\w.]+?)(?:\.aiv\d)?" capacity (?:is negative \()?(?P<left>-?\d+)'
    r"(?: is insufficient for minimum buffer usage (?P<wanted>\d+))?"
)


def memory_of(scope: str) -> str | None:
    """Which memory holds the buffers of a mainline scope."""
    name = scope.removesuffix(".dyn")
    return (
        "ub" if name == "shared" else next((each for each in ASCEND_950.capacities if name == f"shared.{each}"), None)
    )


def measure(device_mod: Any) -> Usage:
    """Read a lowered mainline module, whose allocations include every buffer version and all merging."""
    usage: Usage = {}
    for func in device_mod.functions.values():
        for name, (used, limit) in _measure(func).items():
            if name not in usage or used / limit > usage[name][0] / usage[name][1]:
                usage[name] = (used, limit)
    return usage


def refused(func: Any, error: BaseException) -> Usage:
    """The least that a traced mainline function needs, if the scheduler found no room for a loop's buffers."""
    if not ((found := _REFUSAL.search(str(error))) and (name := memory_of(found["scope"]))):
        return {}
    limit = _limits(func)[name]
    return {name: (limit - int(found["left"]) + int(found["wanted"] or 0), limit)}


def _limits(func: Any) -> dict[str, int]:
    from tvm import tirx

    limits = dict(ASCEND_950.capacities)

    def visit(node: Any) -> None:
        if isinstance(node, tirx.SBlock) and node.name_hint == "SIMT_VF":
            limits["ub"] = ASCEND_950.capacities["ub"] - SIMT_RESERVE

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return limits


def _measure(func: Any) -> Usage:
    from tvm import tirx

    used: Counter[str] = Counter()

    def visit(node: Any) -> None:
        if isinstance(node, tirx.AllocBuffer) and (name := memory_of(node.buffer.scope())):
            buffer = node.buffer
            if all(isinstance(size, tirx.IntImm) for size in buffer.shape):
                used[name] += math.prod(map(int, buffer.shape)) * buffer.dtype.bits * buffer.dtype.lanes // 8

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return {name: (used[name], limit) for name, limit in _limits(func).items() if used[name]}


def overflow(func: Any, usage: Usage) -> Finding | None:
    """The finding for a traced mainline function that does not fit, at the largest buffer concerned."""
    from tilelang.ir import get_buffer_span
    from tvm import tirx

    name = next((name for name, (used, limit) in usage.items() if used > limit), None)
    if name is None:
        return None
    sizes: dict[Any, int] = {}

    def visit(node: Any) -> None:
        for buffer in node.alloc_buffers if isinstance(node, tirx.SBlock) else ():
            if memory_of(buffer.scope()) == name and all(isinstance(size, tirx.IntImm) for size in buffer.shape):
                sizes[buffer] = math.prod(map(int, buffer.shape)) * buffer.dtype.bits // 8

    tirx.stmt_functor.post_order_visit(func.body, visit)
    span = get_buffer_span(max(sizes, key=sizes.__getitem__)) if sizes else None
    location = SourceLocation(str(span.source_name.name), int(span.line)) if span else None
    buffers = [(str(buffer.name), size) for buffer, size in sizes.items()]
    return over_capacity(name, *usage[name], buffers, location, versioned=True)


def over_capacity(
    memory: str,
    used: int,
    limit: int,
    buffers: Iterable[tuple[str, int]] = (),
    location: SourceLocation | None = None,
    *,
    versioned: bool = False,
) -> Finding:
    """`versioned` says that the compiler may keep several copies of each of the `buffers`."""
    message = f"The kernel needs {used} bytes of {memory.upper()}, and a core has {limit}."
    if listing := ", ".join(f"`{name}` {size}" for name, size in sorted(buffers, key=lambda each: -each[1])):
        message += f" Its buffers there{', before double buffering' if versioned else ''}: {listing}."
    return Finding(Code.OVER_CAPACITY, message, location=location, verdict="compile_error")
