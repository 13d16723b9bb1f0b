"""A second opinion: where a script sets an output against a reference, npuq compares them element by element too."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import torch

from npuq_base.protocol import Options
from npuq_runner.compare.difference import Difference, blocks
from npuq_runner.compare.tolerances import tolerance_for

_SAMPLED = 4096
_QUANTISATION = 0.3
"""A relative error above that of 4-bit numbers."""
_NOISE_PEAK = 10
"""Rounding spreads evenly, so its largest error is at most so many times its mean one."""
_CORRELATED = 0.9
_SLACK = 4
"""The reference is the script's own, and may round as much as the kernel does."""


class Grade(IntEnum):
    AGREES = 0
    CLOSE = 1
    FAR = 2
    """Further apart than rounding or quantisation explains."""
    NOT_FINITE = 3


@dataclass(frozen=True)
class Opinion:
    grade: Grade
    description: str = ""
    fingerprint: tuple[int, float | None] | None = None
    """That of the difference."""
    is_plain: bool = False
    """The output itself met a tensor that owes nothing to it, so no control is needed."""
    is_distance: bool = False
    """They met in a subtraction."""
    hides_nan: bool = False
    """The script masked a difference that holds NaN."""

    def of_a_selection(self) -> "Opinion":
        """The script goes on with some of the elements, and may be right to leave the others out."""
        hides_nan = self.hides_nan or self.grade == Grade.NOT_FINITE
        return replace(self, grade=min(self.grade, Grade.CLOSE), hides_nan=hides_nan)


def second_opinion(actual: torch.Tensor, expected: torch.Tensor, narrow_work: bool) -> Opinion | None:
    """The two have as many elements. There is no opinion on zeros, which a residual is set against."""
    expected = expected.reshape(actual.shape)
    tolerance = tolerance_for(expected, Options(), narrow_work=narrow_work)
    difference = Difference(actual, replace(tolerance, atol=_SLACK * tolerance.atol))
    spread = _Spread()
    for pair in zip(blocks(actual), blocks(expected), strict=True):
        difference.add(*pair)
        spread.add(*pair, may_differ=difference.mismatched > 0)
    if not difference.mismatched:
        return Opinion(Grade.AGREES, fingerprint=difference.fingerprint)
    if not difference.largest_expected:
        return None
    if spread.has_lone_nan:
        grade = Grade.NOT_FINITE
    elif actual.is_floating_point():
        grade = Grade.FAR if spread.is_large or spread.has_outliers else Grade.CLOSE
    else:  # Indices and labels flip where two candidates tie.
        grade = Grade.FAR if spread.is_large and difference.mismatched > difference.total / 10 else Grade.CLOSE
    return Opinion(grade, difference.describe(), difference.fingerprint)


class _Spread:
    """The size of the errors beside that of the expected values, over the elements that are finite in both."""

    def __init__(self) -> None:
        self.has_lone_nan = False
        self._count = 0
        self._errors = self._squared_errors = self._squared_values = self._largest_excess = 0.0

    def add(self, actual: torch.Tensor, expected: torch.Tensor, may_differ: bool) -> None:
        kind = torch.complex128 if actual.is_complex() or expected.is_complex() else torch.float64
        sizes = expected.to(kind).abs()
        self._count += len(sizes)
        self._squared_values += sizes.nan_to_num(0, 0).square().sum().item()
        if may_differ:
            self.has_lone_nan |= bool((~actual.to(kind).isfinite() & sizes.isfinite()).any())
            errors = (actual.to(kind) - expected.to(kind)).abs().nan_to_num(0, 0)
            self._errors += errors.sum().item()
            self._squared_errors += errors.square().sum().item()
            excess = (errors - _QUANTISATION * sizes.nan_to_num(0, 0)).max().item()
            self._largest_excess = max(self._largest_excess, excess)

    @property
    def is_large(self) -> bool:
        return self._squared_errors > _QUANTISATION**2 * self._squared_values

    @property
    def has_outliers(self) -> bool:
        typical_value = math.sqrt(self._squared_values / self._count)
        return self._largest_excess > max(typical_value / 2, _NOISE_PEAK * self._errors / self._count)


@dataclass(frozen=True)
class Sample:
    """A few of a tensor's elements, the same few for any tensor of its size."""

    size: int
    values: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Sample":
        step = tensor.numel() // _SAMPLED | 1  # An odd step does not keep to one column.
        return cls(tensor.numel(), tensor.detach().reshape(-1)[::step].to("cpu", copy=True))

    def resembles(self, other: "Sample") -> bool:
        pair = torch.stack([self.values.double(), other.values.double()]).nan_to_num(0, 0, 0)
        return bool(torch.corrcoef(pair)[0, 1] > _CORRELATED)
