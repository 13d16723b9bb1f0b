"""Triton-Ascend on the emulator: its real compilers say whether a kernel builds, and its TTIR is interpreted."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

LAUNCHERS_OWN = 6
"""The arguments between the grid and the kernel's: a stream, handles and hooks."""


@cache
def is_installed() -> bool:
    """The `triton` that torch's CUDA build brings is another."""
    spec = find_spec("triton")
    return bool(spec and spec.origin and Path(spec.origin).with_name("backends").joinpath("ascend").is_dir())


def can_be_emulated() -> bool:
    return is_installed() and find_spec("ascendnpuir") is not None
