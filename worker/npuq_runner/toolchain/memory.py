"""On-chip memory of a kernel that a real toolchain built. Neither TileLang checks that it fits."""

import re

Memory = dict[str, tuple[int, int]]
"""Bytes used and bytes available, per core, by the memory's name."""

_DECLARED = re.compile(r"InitBuffer\(ascend_(\w+), (\d+)\)")
_PLACED = re.compile(r"ascend_(\w+)\.GetWithOffset<([\w:]+)>\((\d+), (\d+)\)")
_BITS = {"half": 16, "float": 32, "double": 64, "int": 32, "uint": 32, "bool": 8}


def of_adapter_source(source: str) -> Memory:
    """The adapter's Ascend C declares each memory's size, and then places every buffer at an offset."""
    limits = {name: int(size) for name, size in _DECLARED.findall(source)}
    used: dict[str, int] = {}
    for name, element, count, offset in _PLACED.findall(source):
        width = re.search(r"\d+", element)
        bits = int(width[0]) if width else _BITS.get(element, 8)
        used[name] = max(used.get(name, 0), int(offset) + int(count) * bits // 8)
    return {name: (size, limits[name]) for name, size in used.items() if name in limits}
