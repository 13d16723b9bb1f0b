"""Tells a script's own benchmark from its other launches, so that nothing of ours lands inside what it times."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

INSPECTED_REPEATS = 3
"""More launches than this in a row, on untouched arguments, are taken for a benchmark."""


class Repeats:
    """Counts a kernel's launches in a row with the very same arguments, without keeping them alive."""

    def __init__(self) -> None:
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        self._state: list[Any] = []
        self._count = 0

    def look_like_a_benchmark(self, args: Sequence[Any]) -> bool:
        state = [_state(value) for value in args]
        if state == self._state and all(tensor() is not None for tensor in self._tensors):
            self._count += 1
        else:
            self._tensors = [weakref.ref(value) for value in args if isinstance(value, torch.Tensor)]
            self._state, self._count = state, 1
        return self._count > INSPECTED_REPEATS


def _state(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        # Nothing tells whether an inference tensor has changed, so it never counts as the same.
        return object() if value.is_inference() else (id(value), value._version)
    return value if isinstance(value, int | float | None) else object()
