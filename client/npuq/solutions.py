"""A KernelBench batch: finds each solution's problem, in folders or in memory."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path, PurePath

from npuq.bundle.folders import Folders
from npuq.bundle.pack import Limits
from npuq.bundle.source import Source, Submitted
from npuq.errors import InvalidJob
from npuq.formatting import count
from npuq.remarks import remark

Batch = Submitted | Iterable[Submitted] | Mapping[str, Submitted]
"""A string with a line break in it is the file's text."""

_ANSWERS = (".py", ".md", ".txt")
_KERNELBENCH_NAME = re.compile(r"level_?(\d+)_problem_(\d+)(?!\d)")


def matched(solutions: Batch, problems: Batch) -> Iterator[tuple[Submitted, Submitted]]:
    """A list of problems goes by position, a folder or a mapping by name, and one problem is every solution's."""
    if (folder := _as_folder(solutions)) and isinstance(problems, str | os.PathLike) and not _is_text(problems):
        yield from pairs(folder, Path(problems))
    elif isinstance(problems, Mapping) or _as_folder(problems):
        offered = {Path(_name_of(each)): each for each in _listed(problems, "problem", (".py",))}
        names = list(offered)
        for solution in _listed(solutions, "solution", _ANSWERS):
            yield solution, offered[_only_one(PurePath(_name_of(solution)), Path(), names)]
    elif isinstance(problems, str | os.PathLike | Source):
        problem = _named(problems, "problem.py")
        yield from ((solution, problem) for solution in _listed(solutions, "solution", _ANSWERS))
    else:
        for solution, given in zip_longest(_listed(solutions, "solution", _ANSWERS), problems):
            if solution is None or given is None:
                raise InvalidJob("A list of problems must have one for each solution.")
            yield solution, _named(given, "problem.py")


def _is_text(given: object) -> bool:
    return isinstance(given, str) and ("\n" in given or not given)


def _as_folder(given: Batch) -> Path | None:
    is_path = isinstance(given, str | os.PathLike) and not _is_text(given)
    return Path(given) if is_path and os.path.isdir(given) else None  # type: ignore[arg-type]  # noqa: PTH112


def _named(given: Submitted, name: str) -> Submitted:
    return Source(given, name) if isinstance(given, str) and _is_text(given) else given


def _name_of(given: Submitted) -> str:
    return given.name if isinstance(given, Source) else os.fspath(given)


def _listed(given: Batch, kind: str, suffixes: Sequence[str]) -> Iterator[Submitted]:
    if folder := _as_folder(given):
        yield from (each for each in _files(folder) if each.suffix in suffixes)
    elif isinstance(given, Mapping):
        for key, each in given.items():
            name = f"{kind}s/{key}" if str(key).endswith(tuple(suffixes)) else f"{kind}s/{key}.py"
            # A mapping's strings are texts, even an answer of one line.
            text = each if isinstance(each, str | Source) else Path(each).read_bytes()
            yield replace(text, name=name) if isinstance(text, Source) else Source(text, name)
    else:
        for number, each in enumerate([given] if isinstance(given, str | os.PathLike | Source) else given):
            is_text = isinstance(each, str) and not each.endswith(tuple(suffixes))
            yield Source(str(each), f"{kind}_{number}.py") if is_text or _is_text(each) else each


def pairs(solutions: Path, problems: Path) -> list[tuple[Path, Path]]:
    """Each solution with its problem. One file as `problems` is every solution's."""
    if not problems.exists():
        raise InvalidJob(f"No such file or folder: {problems}")
    offered = [each for each in _files(problems) if each.suffix == ".py"] if problems.is_dir() else [problems]
    found = []
    for solution in (each for each in _files(solutions) if each.suffix in _ANSWERS):
        with solution.open("rb") as file:
            is_answer = b"ModelNew" in file.read(Limits().bundle_bytes)
        if not is_answer and (solution in offered or problems.is_file()):
            continue
        name = solution.relative_to(solutions)
        if problems.is_file():
            found.append((solution, problems))
        elif is_answer or len(_fitting(name, problems, offered)) == 1:
            found.append((solution, _only_one(name, problems, offered)))
    if not found:
        raise InvalidJob(f"{solutions} holds no solution for {problems}.")
    if unsolved := len(set(offered) - {problem for _, problem in found}):
        remark(f"Left out of the figures: {count(unsolved, 'problem')} with no solution.")
    return found


def _files(folder: Path) -> list[Path]:
    return [folder / file.relative_to(folder.absolute()) for file in Folders().files_in(folder.absolute())]


def _only_one(solution: PurePath, folder: Path, problems: list[Path]) -> Path:
    if len(fitting := _fitting(solution, folder, problems)) != 1:
        which = f"both {fitting[0]} and {fitting[1]}" if fitting else "no problem"
        raise InvalidJob(f"{solution} fits {which}. Give it the name and the folder that its problem has.")
    return fitting[0]


def _fitting(solution: PurePath, folder: Path, problems: list[Path]) -> list[Path]:
    """By the first rule that fits any."""
    if (same := folder / solution.with_suffix(".py")) in problems:
        return [same]
    numbered = _KERNELBENCH_NAME.search(solution.as_posix())
    level, number = numbered.groups() if numbered else ("", "")
    by_number = [each for each in problems if number and re.match(rf"0*{number}_", each.name)]
    by_start = [each for each in problems if solution.name.startswith(tuple(each.stem + mark for mark in "-_."))]
    longest = max((len(each.stem) for each in by_start), default=0)
    rules = (
        [each for each in problems if each.stem == solution.stem],
        [each for each in problems if each.stem in solution.parent.parts],
        [each for each in by_number if re.search(rf"level_?{level}\b", each.parent.as_posix())],
        [each for each in by_number if not re.search(r"level_?\d", each.parent.as_posix())],
        [each for each in by_start if len(each.stem) == longest],
    )
    return next(filter(None, rules), [])
