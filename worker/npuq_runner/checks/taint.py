"""What a tensor owes to kernels."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from npuq_runner.compare.opinion import Grade, Opinion, Sample, second_opinion
from npuq_runner.records import KernelRecord

Origin = Mapping[KernelRecord, int]
"""The kernels that a value came through, each with the number of launches in a row that led to its output."""

_MOST_PARTS = 64


class Written(NamedTuple):
    """One output of one launch."""

    kernel: KernelRecord
    name: str
    launch: int


Parts = Mapping[tuple[Written, int], float]
"""The share of an output that each selection of it holds. A selection is known by a hash of how it was made."""


@dataclass(frozen=True, eq=False)
class Taint:
    origin: Origin = field(default_factory=dict)
    parts: Parts = field(default_factory=dict)
    size: int = 0
    """The elements of the tensor or array that has this taint. A view of fewer holds less of the parts."""
    is_copy: bool = False
    """It is a kernel's output, or a view, cast or copy of one."""
    is_foreign: bool = False
    """It was made out of our sight after a launch, so it may owe anything."""
    opinion: Opinion | None = None
    """On the output and the reference that met in it."""
    summarised: Mapping[str, Sample] = field(default_factory=dict)
    """What each summarising operation was given of an output that had met no reference."""
    summarised_reference: Mapping[str, Sample] = field(default_factory=dict)
    is_finiteness: bool = False
    """It tells which elements of an output are NaN or infinite, and some are."""

    @property
    def depth(self) -> int:
        return max(self.origin.values(), default=0)

    def selected(self, count: int, how: Hashable) -> "Taint":
        if count >= self.size:
            return self
        parts = {(output, hash((key, how))): share * count / self.size for (output, key), share in self.parts.items()}
        opinion = self.opinion.of_a_selection() if self.opinion and not self.is_finiteness else self.opinion
        return replace(self, parts=parts, size=count, opinion=opinion)

    def judge(self, actual: torch.Tensor, expected: torch.Tensor) -> Opinion | None:
        narrow_work = any(each.is_narrow for kernel in self.origin for each in kernel.parameters)
        return second_opinion(actual, expected, narrow_work)

    def opinion_on_summaries(self) -> Opinion | None:
        """For `out.mean()` against `ref.mean()`, whose tensors never meet."""
        pairs = [(one, self.summarised_reference.get(name)) for name, one in self.summarised.items()]
        opinions = [self.judge(one.values, other.values) for one, other in pairs if other and one.size == other.size]
        return min(filter(None, opinions), key=lambda each: each.grade, default=None)

    def weakness_behind_summaries(self) -> Opinion | None:
        """For `out.argmax(1)` against `ref.argmax(1)`. The script may be right to care for no more than that."""
        opinion = self.opinion_on_summaries()
        return opinion.of_a_selection() if opinion and opinion.grade >= Grade.FAR else None


CLEAN, FOREIGN = Taint(), Taint(is_foreign=True)


def outputs_of(taint: Taint) -> set[Written]:
    return {output for output, _ in taint.parts}


def merged(taints: Iterable[Taint]) -> Taint:
    found = [taint for taint in dict.fromkeys(taints) if taint is not CLEAN]
    if len(found) < 2:
        return found[0] if found else CLEAN
    origin: dict[KernelRecord, int] = {}
    for kernel, depth in (each for taint in found for each in taint.origin.items()):
        origin[kernel] = max(depth, origin.get(kernel, 0))
    return Taint(
        origin,
        _bounded({part: share for taint in found for part, share in taint.parts.items()}),
        max(taint.size for taint in found),
        all(taint.is_copy for taint in found if taint.origin or taint.is_foreign),
        any(taint.is_foreign for taint in found),
        max((taint.opinion for taint in found if taint.opinion), key=_weakness, default=None),
        {name: sample for taint in found for name, sample in taint.summarised.items()},
        {name: sample for taint in found for name, sample in taint.summarised_reference.items()},
        any(taint.is_finiteness for taint in found),
    )


def _weakness(opinion: Opinion) -> tuple[int, bool, bool]:
    return opinion.grade, opinion.hides_nan, not opinion.is_plain


def _bounded(parts: Parts) -> Parts:
    """A loop over rows makes a selection of each. Past a limit, those of one output become one."""
    if len(parts) <= _MOST_PARTS:
        return parts
    shares: defaultdict[Written, float] = defaultdict(float)
    for (output, _), share in parts.items():
        shares[output] += share
    key = hash(tuple(parts))
    return {(output, key): min(share, 1.0) for output, share in list(shares.items())[-_MOST_PARTS // 2 :]}


def whole_output(kernel: KernelRecord, name: str) -> Parts:
    """All of that output, in the kernel's latest launch."""
    return {(Written(kernel, name, kernel.launches), 0): 1.0}


def told_apart(one: Origin, other: Origin) -> list[KernelRecord]:
    """The kernels that comparing two values puts to the test: those that did not make both sides alike."""
    return [kernel for kernel in {**one, **other} if one.get(kernel) != other.get(kernel)]
