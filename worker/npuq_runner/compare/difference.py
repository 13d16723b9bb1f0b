"""How two tensors differ. They are compared on the CPU, a block at a time, so the extra memory is bounded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npuq_base import poison
from npuq_runner.compare.region import Region
from npuq_runner.wording import counted

BLOCK = 1 << 18
"""Elements compared at once."""


@dataclass(frozen=True)
class Tolerance:
    """An element is right when `|actual - expected| <= atol + rtol * |expected|`."""

    rtol: float
    atol: float
    equal_nan: bool = False
    swapped: bool = False
    """The script passed its reference first, which makes `rtol` relative to the actual value."""


EXACT = Tolerance(0, 0, equal_nan=True)


@dataclass(frozen=True)
class Element:
    error: float
    position: int
    actual: Any
    expected: Any


def blocks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The elements in order, as flat CPU tensors of at most `BLOCK`, whatever the tensor's device and strides."""
    if tensor.dtype == torch.bool:  # Copying it as such would turn the poison into true.
        yield from (block.view(torch.bool) for block in blocks(tensor.view(torch.uint8)))
    elif tensor.numel() <= BLOCK:
        yield tensor.detach().cpu().reshape(-1)
    elif (step := BLOCK * len(tensor) // tensor.numel()) > 0:
        for start in range(0, len(tensor), step):
            yield from blocks(tensor[start : start + step])
    else:
        for index in range(len(tensor)):
            yield from blocks(tensor[index])


def compare(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> "Difference":
    """The tensors must have one shape."""
    difference = Difference(actual, tolerance)
    if actual.numel():
        for pair in zip(blocks(actual), blocks(expected), strict=True):
            difference.add(*pair)
    return difference


class Difference:
    def __init__(self, actual: torch.Tensor, tolerance: Tolerance) -> None:
        self.shape = list(actual.shape)
        self.dtype = actual.dtype
        self.tolerance = tolerance
        self.total = 0
        self.mismatched = 0
        self.unwritten = 0
        self.not_finite = 0
        """Wrong elements that were written, as NaN or infinity."""
        self.expected_nan = False
        self.max_abs_error: float | None = None
        """Over the elements whose error is finite."""
        self.largest_expected = 0.0
        self.within_one_step = actual.is_floating_point()
        self.worst: Element | None = None
        self.region = Region(self.shape)

    @property
    def zeros_would_pass(self) -> bool:
        return self.largest_expected * (1 - self.tolerance.rtol) <= self.tolerance.atol

    @property
    def fingerprint(self) -> tuple[int, float | None]:
        """The same for every comparison of these two tensors, whatever its tolerance."""
        return self.total, self.max_abs_error

    def is_tighter_than(self, relative_error: float) -> bool:
        """Whether that error, in the largest expected value, would exceed the tolerance."""
        return self.largest_expected * (relative_error - self.tolerance.rtol) > self.tolerance.atol

    def add(self, stored: torch.Tensor, stored_expected: torch.Tensor) -> None:
        """Take in the next block of each tensor."""
        tolerance, common = self.tolerance, _common_type(stored.dtype, stored_expected.dtype)
        actual, expected = stored.to(common), stored_expected.to(common)
        error, magnitude = (actual - expected).abs(), expected.abs()
        right = error <= (actual.abs() if tolerance.swapped else magnitude).mul(tolerance.rtol).add_(tolerance.atol)
        largest_error = error.max().item()
        if not math.isfinite(largest_error):
            finite = error.isfinite()
            right = (right & finite) | (actual == expected)
            if tolerance.equal_nan:
                right |= actual.isnan() & expected.isnan() & (unwritten(stored) == unwritten(stored_expected))
            largest_error = error[finite].max().item() if finite.any() else math.nan
            self.expected_nan |= bool(expected.isnan().any())
            magnitude = magnitude.nan_to_num(0)
        elif stored.dtype == stored_expected.dtype == torch.int64 and tolerance.atol == tolerance.rtol == 0:
            right = stored == stored_expected  # A double cannot tell the largest integers apart.
        if stored.dtype == torch.bool:
            right &= ~unwritten(stored)
        if not math.isnan(largest_error):
            self.max_abs_error = max(self.max_abs_error or 0.0, largest_error)
        self.largest_expected = max(self.largest_expected, magnitude.max().item())
        if not right.all():
            wrong = (~right).nonzero().flatten()
            self._add_wrong(wrong, actual[wrong], expected[wrong], unwritten(stored)[wrong])
        self.total += len(stored)

    def _add_wrong(
        self, positions: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor, poisoned: torch.Tensor
    ) -> None:
        error = (actual - expected).abs().nan_to_num(math.inf, math.inf)
        self.mismatched += len(positions)
        self.unwritten += int(poisoned.sum())
        self.not_finite += int((~actual.isfinite() & ~poisoned).sum())
        if self.within_one_step:
            self.within_one_step = bool((error <= expected.abs().nan_to_num(0, 0) * torch.finfo(self.dtype).eps).all())
        at = int(error.argmax())
        if self.worst is None or error[at] > self.worst.error:
            self.worst = Element(
                error[at].item(), self.total + int(positions[at]), actual[at].item(), expected[at].item()
            )
        self.region.add(positions.numpy() + self.total, poisoned.numpy())

    def describe(self) -> str:
        """For a difference with wrong elements."""
        assert self.worst is not None
        share = f"{self.mismatched:,} of {counted(self.total, 'element')} ({100 * self.mismatched / self.total:.3g}%)"
        were = "was" if self.mismatched == 1 else "were"
        if self.unwritten == self.mismatched:
            return f"{share} {were} never written{self.region.describe()}."
        actual, expected = _shown(self.worst.actual), _shown(self.worst.expected)
        sentences = [
            f"{share} {were} wrong{self.region.describe()}.",
            f"The worst is at {self._index(self.worst)}: {actual}, expected {expected}.",
        ]
        if self.unwritten:
            sentences.append(f"Never written: {self.unwritten:,}.")
        if self.not_finite:
            sentences.append(f"NaN or infinite: {self.not_finite:,}.")
        if self.within_one_step:
            name = str(self.dtype).removeprefix("torch.")
            sentences.append(f"Each is within one rounding step of {name}: the tolerance is tighter than the type.")
        return " ".join(sentences)

    def document(self) -> dict[str, Any]:
        """The fields of a check's wire document."""
        fields: dict[str, Any] = {
            "mismatched": self.mismatched,
            "total": self.total,
            "max_abs_error": self.max_abs_error,
            "shape": self.shape,
            "unwritten": self.unwritten,
        }
        fields |= {name: value for name in ("rtol", "atol") if math.isfinite(value := getattr(self.tolerance, name))}
        if worst := self.worst:
            values = {"actual": _for_json(worst.actual), "expected": _for_json(worst.expected)}
            fields |= {"worst": {"index": self._index(worst), **values}, **self.region.document()}
        return fields

    def _index(self, element: Element) -> list[int]:
        return [int(index) for index in np.unravel_index(element.position, self.shape)]


def _common_type(*dtypes: torch.dtype) -> torch.dtype:
    if any(dtype.is_complex for dtype in dtypes):
        return torch.complex128
    narrow = all(dtype.itemsize <= (4 if dtype.is_floating_point else 2) for dtype in dtypes)
    return torch.float32 if narrow else torch.float64


def unwritten(block: torch.Tensor) -> torch.Tensor:
    """Any byte of a written value may look like the poison, so a narrow type must show it in four bytes running."""
    poisoned = poison.is_poisoned(block.resolve_conj().contiguous())
    if poison.is_conclusive(block.dtype) or poisoned.numel() < (run := 4 // block.element_size()):
        return poisoned
    starts = torch.nn.functional.pad(poisoned.flatten().unfold(0, run, 1).all(1), (run - 1, run - 1))
    return starts.unfold(0, run, 1).any(1).view_as(poisoned)


def _shown(value: Any) -> str:
    return f"{value:.7g}"


def _for_json(value: Any) -> float | str:
    return value if isinstance(value, float) and math.isfinite(value) else _shown(value)
