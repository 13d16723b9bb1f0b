"""On-chip memory: what a chip has, and what a lowered kernel takes. TileLang's lowering does not compare them."""

import math
from collections import Counter
from typing import Any

from npuq_emulator.diagnostics import Diagnostic

Usage = dict[str, tuple[int, int]]
"""The bytes used and the bytes available, per core, by memory."""

_KIB = 1024
ASCEND_950 = {"ub": 248 * _KIB, "l1": 512 * _KIB, "l0a": 64 * _KIB, "l0b": 64 * _KIB, "l0c": 256 * _KIB}
SIMT_RESERVE = 32 * _KIB
"""The part of the 950's UB that becomes a cache once a kernel has a `T.SimtVF` block."""


def memory_of(scope: str) -> str | None:
    """Which memory holds the buffers of a mainline scope."""
    name = scope.removesuffix(".dyn")
    return "ub" if name == "shared" else next((each for each in ASCEND_950 if name == f"shared.{each}"), None)


def measure(device_mod: Any) -> Usage:
    """Read a lowered mainline module, whose allocations include every buffer version and all merging."""
    usage: Usage = {}
    for func in device_mod.functions.values():
        for name, (used, limit) in _measure(func).items():
            if name not in usage or used / limit > usage[name][0] / usage[name][1]:
                usage[name] = (used, limit)
    return usage


def _measure(func: Any) -> Usage:
    from tvm import tirx

    used: Counter[str] = Counter()
    limits = dict(ASCEND_950)

    def visit(node: Any) -> None:
        if isinstance(node, tirx.SBlock) and node.name_hint == "SIMT_VF":
            limits["ub"] = ASCEND_950["ub"] - SIMT_RESERVE
        elif isinstance(node, tirx.AllocBuffer) and (name := memory_of(node.buffer.scope())):
            buffer = node.buffer
            if all(isinstance(size, tirx.IntImm) for size in buffer.shape):
                used[name] += math.prod(map(int, buffer.shape)) * buffer.dtype.bits * buffer.dtype.lanes // 8

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return {name: (used[name], limit) for name, limit in limits.items() if used[name]}


def overflow(func: Any, usage: Usage) -> Diagnostic | None:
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
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
    listing = ", ".join(f"`{buffer.name}` {sizes[buffer]}" for buffer in largest)
    used, limit = usage[name]
    message = f"The kernel needs {used} bytes of {name.upper()}, and a core has {limit}."
    message += f" Its buffers there, before double buffering: {listing}." if listing else ""
    span = get_buffer_span(largest[0]) if largest else None
    place = (str(span.source_name.name), int(span.line)) if span else (None, None)
    return Diagnostic("over_capacity", message, "compile_error", *place)
