"""Finds each kernel of a run among those of earlier runs. A run is one job, or all the shards of a suite."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import TypeVar

from npuq.formatting import shapes, used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel, ShapeCase

Run = Sequence[Result]
Key = TypeVar("Key")


@dataclass(eq=False)
class Case:
    """One build of a kernel, at one set of shapes."""

    job: Result
    kernel: Kernel
    figures: Kernel | ShapeCase

    @cached_property
    def shapes(self) -> str:
        return shapes(self.figures.shapes)

    @cached_property
    def title(self) -> str:
        return f"{self.kernel.title} {self.shapes}".strip()

    @cached_property
    def build(self) -> str:
        return json.dumps([self.title, self.kernel.arguments, self.kernel.dtypes], sort_keys=True)

    @property
    def is_named(self) -> bool:
        """Jobs that release 0862833 stored have only the `prim_func`'s name, which many kernels share."""
        return self.kernel.qualified_name is not None


def _factory(case: Case) -> str:
    return case.kernel.title.rpartition("::")[2].partition(".")[0]


_Clue = Callable[[Case], Hashable]
_WEAKER_CLUES: list[_Clue] = [
    lambda case: json.dumps([case.kernel.name, case.kernel.arguments], sort_keys=True),
    lambda case: (case.kernel.name, *sorted(case.kernel.arguments)),
    lambda case: case.kernel.name,
    lambda case: None,
]


def cases_of(run: Run) -> list[Case]:
    """Several shards may have made the same build."""
    found: dict[str, list[Case]] = {}
    for job in run:
        cases = [Case(job, kernel, kernel) for kernel in used_kernels(job)]
        cases += [Case(job, kernel, each) for kernel in used_kernels(job) for each in kernel.other_shapes]
        found = _grouped(cases, lambda case: case.build) | found
    return sorted((case for alike in found.values() for case in alike), key=lambda case: case.title)


class Pairing:
    def __init__(self, run: Run, history: Sequence[Run]) -> None:
        """Each kernel is paired in the first run of `history` that has it."""
        self.cases = cases_of(run)
        self.earlier: dict[Case, Case] = {}
        past = [cases_of(each) for each in history]
        self._runs_with: dict[str, set[int]] = defaultdict(set)
        for number, cases in enumerate([self.cases, *past]):
            for case in cases:
                self._runs_with[case.build].add(number)
        for cases in past:
            self._pair_by_name([case for case in cases if case.is_named])

        # Past the newest run that chose no fewer tests, a kernel that this run lacks has long been gone.
        latest = next((number for number, each in enumerate(history) if _covers(each[0], run[0])), len(history))
        titles = {case.title for case in self.cases if case.is_named}
        gone: list[Case] = []
        for cases in past[: latest + 1]:
            gone += [case for case in cases if not (case.is_named and case.title in titles)]
            titles |= {case.title for case in cases}
        self._pair_renamed(gone, run[0])
        taken = set(self.earlier.values())
        self.vanished = [case for case in gone if case not in taken]

    @property
    def new(self) -> list[Case]:
        return [case for case in self.cases if case not in self.earlier]

    def _pair_by_name(self, candidates: list[Case]) -> None:
        free = _grouped(candidates, lambda case: case.title)
        for fits in (lambda old, new: old.build == new.build, self._may_be_successive):
            for new in self.new:
                if old := next((each for each in free.get(new.title, ()) if fits(each, new)), None):
                    free[new.title].remove(old)
                    self.earlier[new] = old

    def _may_be_successive(self, old: Case, new: Case) -> bool:
        """Two builds that ever ran side by side are two kernels, and not one that changed."""
        return not self._runs_with[old.build] & self._runs_with[new.build]

    def _pair_renamed(self, gone: list[Case], job: Result) -> None:
        # If this run chose other tests, a kernel that it lacks need not be gone.
        surely_gone = [case for case in gone if not case.is_named or _covers(job, case.job)]
        named = [case for case in gone if case.is_named]
        for clue, candidates in [(_factory, named), *((each, surely_gone) for each in _WEAKER_CLUES)]:
            taken = set(self.earlier.values())

            def key(case: Case, clue: _Clue = clue) -> Hashable:
                return case.shapes, clue(case)

            free = _grouped((case for case in candidates if case not in taken), key)
            for found, news in _grouped(self.new, key).items():
                olds = free.get(found, [])
                is_clear = len(olds) == 1 or not any(old.is_named for old in olds)
                if len(olds) == len(news) and is_clear:
                    self.earlier |= zip(sorted(news, key=_position), sorted(olds, key=_position), strict=True)


def _position(case: Case) -> int:
    return next(number for number, kernel in enumerate(case.job.kernels) if kernel is case.kernel)


def _covers(job: Result, other: Result) -> bool:
    """Whether the job was asked to run all that the other was."""
    chosen, others = ([each.options.get("test"), each.options.get("args")] for each in (job, other))
    is_below = PurePosixPath(job.path) in PurePosixPath(other.path).parents
    is_above = PurePosixPath(other.path) in PurePosixPath(job.path).parents
    return not is_above and (not any(chosen) or (chosen == others and not is_below))


def _grouped(cases: Iterable[Case], key: Callable[[Case], Key]) -> dict[Key, list[Case]]:
    groups: dict[Key, list[Case]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups
