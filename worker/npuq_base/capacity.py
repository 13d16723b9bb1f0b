"""On-chip memory: what a chip has, and what a kernel takes. TileLang compares them only in loops that it pipelines."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from npuq_base import tir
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
    has_threads = any(block.name_hint == "SIMT_VF" for block in tir.nodes(func.body, "SBlock"))
    return {**ASCEND_950.capacities, "ub": ASCEND_950.capacities["ub"] - SIMT_RESERVE * has_threads}


def _measure(func: Any) -> Usage:
    used: Counter[str | None] = Counter()
    for buffer in (node.buffer for node in tir.nodes(func.body, "AllocBuffer")):
        used[memory_of(buffer.scope())] += _bytes(buffer)
    return {name: (used[name], limit) for name, limit in _limits(func).items() if used[name]}


def _bytes(buffer: Any) -> int:
    return int(tir.elements(buffer) * buffer.dtype.bits * buffer.dtype.lanes // 8)


def overflow(func: Any, usage: Usage) -> Finding | None:
    """The finding for a traced mainline function that does not fit, at the largest buffer concerned."""
    from tilelang.ir import get_buffer_span

    name = next((name for name, (used, limit) in usage.items() if used > limit), None)
    if name is None:
        return None
    sizes = {
        each: size for each in tir.allocated(func.body) if memory_of(each.scope()) == name and (size := _bytes(each))
    }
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
