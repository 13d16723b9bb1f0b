"""On-chip memory of a kernel that a real toolchain built. Neither TileLang checks that it fits."""

import math
import re
from typing import Any

from npuq_base import capacity
from npuq_base.findings import Finding
from npuq_runner.toolchain import environment, ir

_DECLARED = re.compile(r"InitBuffer\(ascend_(\w+), (\d+)\)")
_PLACED = re.compile(r"ascend_(\w+)\.GetWithOffset<([\w:]+)>\((\d+), (\d+)\)")
_BITS = {"half": 16, "float": 32, "double": 64, "int": 32, "uint": 32, "bool": 8}


def measure(kernel: Any) -> capacity.Usage:
    """Of one of TileLang's kernel objects, freshly compiled."""
    if environment.is_adapter():
        return of_adapter_source(kernel.artifact.kernel_source)
    return capacity.measure(kernel.artifact.device_mod)


def overflow(function: ir.Node, usage: capacity.Usage) -> Finding | None:
    if not environment.is_adapter():
        return capacity.overflow(function, usage)
    for name, (used, limit) in usage.items():
        if used > limit:
            return capacity.over_capacity(name, used, limit)
    return None


def of_adapter_source(source: str) -> capacity.Usage:
    """The adapter's Ascend C declares each memory's size, and then places every buffer at an offset."""
    # It declares up to 256 bytes less than the core has, and lets buffers run on into them.
    limits = {name: math.ceil(int(size) / 1024) * 1024 for name, size in _DECLARED.findall(source)}
    used: dict[str, int] = {}
    for name, element, count, offset in _PLACED.findall(source):
        width = re.search(r"\d+", element)
        bits = int(width[0]) if width else _BITS.get(element, 8)
        used[name] = max(used.get(name, 0), int(offset) + int(count) * bits // 8)
    return {name: (size, limits[name]) for name, size in used.items() if name in limits}
