"""An argument that the emulator does not model is refused, and never ignored."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from npuq_base import diagnostics
from npuq_base.findings import unsupported
from npuq_emulator.device import capture


def require_plain(operator: str, **options: Any) -> None:
    for name, value in options.items():
        if isinstance(value, torch.Tensor) or value:
            diagnostics.fail(unsupported(f"torch_npu.{operator} with this {name}"))


def numbers(values: torch.Tensor | Sequence[int]) -> list[int]:
    if not isinstance(values, torch.Tensor):
        return list(values)
    if capture.recording is not None and not values.is_cpu:
        diagnostics.fail(unsupported("an operator that takes its lengths from a tensor, in a captured graph"))
    return values.tolist()


def spans(ends: torch.Tensor | Sequence[int]) -> list[slice]:
    return [slice(*each) for each in pairwise([0, *numbers(ends)])]
