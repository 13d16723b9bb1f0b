"""What a kernel prints. Each line of its source has a budget, since every core of every launch runs that line."""

import numpy as np

from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array

_CHARACTERS = 64_000
_ELEMENTS = 4096
"""A larger tensor shows only its corners."""


def has_room(core: Core) -> bool:
    return core.launch.printed[core.location] < _CHARACTERS


def show(core: Core, text: str) -> None:
    if not has_room(core):
        return
    print(text, end="")
    core.launch.printed[core.location] += len(text)
    if not has_room(core):
        line = core.location.line if core.location else ""
        print(f"npuq: line {line} has printed enough, and prints no more. --dump BUFFER@{line} saves a buffer whole.")


def show_tensor(core: Core, title: str, values: Array) -> None:
    if has_room(core):
        body = np.array2string(dtypes.widen(values), 120, 5, threshold=_ELEMENTS, edgeitems=8)
        show(core, f"{core.name}: {title}, {values.dtype} {list(values.shape)}\n{body}\n")
