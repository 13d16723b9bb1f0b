"""What one run of the user's code left behind, for the guards to look at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from npuq_runner.checks.log import Check
from npuq_runner.checks.taint import Taint


@dataclass(frozen=True)
class Output:
    name: str
    actual: torch.Tensor
    expected: torch.Tensor | None
    taint: Taint
    is_rerun: bool = False
    """What is expected is its own earlier result, so agreeing with that verifies nothing."""


@dataclass(frozen=True)
class Input:
    name: str
    before: torch.Tensor
    after: torch.Tensor


@dataclass(frozen=True)
class Trial:
    outputs: list[Output]
    inputs: list[Input]
    """Those that must stay as they were."""
    narrow_work: bool
    """Whether it computed from, or in, floats of less than single precision."""
    given: Mapping[str, torch.Tensor]
    """What the tensors that it was passed held before."""
    faults: list[Check] = field(default_factory=list)
    """What was found wrong already."""
    exact: Callable[[], dict[str, torch.Tensor]] | None = None
    """What the reference gives for each output, from the same inputs in higher precision."""
