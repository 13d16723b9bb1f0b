"""A KernelBench batch: a folder of solutions against a folder of problems."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from npuq.bundle.folders import Folders
from npuq.bundle.pack import Limits
from npuq.cli.console import say
from npuq.cli.tables import table, verdict_cell
from npuq.errors import InvalidJob
from npuq.formatting import count
from npuq.models.job import Result

_ANSWERS = (".py", ".md", ".txt")
_KERNELBENCH_NAME = re.compile(r"level_?(\d+)_problem_(\d+)(?!\d)")
_SPEEDUPS = (0, 0.5, 1, 1.5, 2)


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
        fitting = offered if problems.is_file() else _fitting(solution.relative_to(solutions), problems, offered)
        if len(fitting) == 1:
            found.append((solution, fitting[0]))
        elif is_answer:
            which = f"both {fitting[0]} and {fitting[1]}" if fitting else f"no problem in {problems}"
            raise InvalidJob(f"{solution} fits {which}. Give it the name and the folder that its problem has.")
    if not found:
        raise InvalidJob(f"{solutions} holds no solution for {problems}.")
    if unsolved := len(set(offered) - {problem for _, problem in found}):
        say(f"Left out of the figures: {count(unsolved, 'problem')} with no solution.")
    return found


def _files(folder: Path) -> list[Path]:
    return [folder / file.relative_to(folder.absolute()) for file in Folders().files_in(folder.absolute())]


def _fitting(solution: Path, folder: Path, problems: list[Path]) -> list[Path]:
    """By the first rule that fits any."""
    numbered = _KERNELBENCH_NAME.search(solution.as_posix())
    level, number = numbered.groups() if numbered else ("", "")
    by_number = [each for each in problems if number and re.match(rf"0*{number}_", each.name)]
    by_start = [each for each in problems if re.match(rf"{re.escape(each.stem)}[-_.]", solution.name)]
    longest = max((len(each.stem) for each in by_start), default=0)
    rules = (
        [each for each in problems if each == folder / solution.with_suffix(".py")],
        [each for each in problems if each.stem == solution.stem],
        [each for each in problems if each.stem in solution.parent.parts],
        [each for each in by_number if re.search(rf"level_?{level}\b", each.parent.as_posix())],
        [each for each in by_number if not re.search(r"level_?\d", each.parent.as_posix())],
        [each for each in by_start if len(each.stem) == longest],
    )
    return next(filter(None, rules), [])


def figures(jobs: list[Result]) -> dict[str, Any]:
    """fast_p is the share of all solutions that are right, and more than p times as fast as their problem."""
    passed = [job for job in jobs if job.verdict == "passed"]
    speedups = [speedup for job in passed if (speedup := _speedup(job))]
    fast = {f"{p:g}": (sum(each > p for each in speedups) if p else len(passed)) / len(jobs) for p in _SPEEDUPS}
    return {
        "verdicts": dict(Counter(str(job.verdict or job.state) for job in jobs).most_common()),
        "pass_rate": len(passed) / len(jobs),
        "passed_without_kernel": sum(not any(kernel.launches for kernel in job.kernels) for job in passed),
        "fast_p": fast if speedups else None,
    }


def summary(jobs: list[Result]) -> Group:
    found = figures(jobs)
    rows: list[list[str | Text]] = [
        [
            job.path,
            verdict_cell(job),
            f"{speedup:.2f}x" if (speedup := _speedup(job)) else "",
            job.id if job.url else "",
            "" if job.verdict == "passed" else job.summary,
        ]
        for job in jobs
    ]
    lines = [
        f"{count(len(jobs), 'solution')}: " + ", ".join(f"{many} {name}" for name, many in found["verdicts"].items()),
        f"Pass rate {found['pass_rate']:.1%}",
    ]
    if found["fast_p"]:
        lines.append(", ".join(f"fast_{p} {share:.1%}" for p, share in found["fast_p"].items()))
    titles = ["solution", "verdict", "speed-up", "job", "reason"]
    return Group(Text(), table(titles, rows), Text(), *map(Text, lines))


def _speedup(job: Result) -> float | None:
    return next((each.speedup for each in job.comparisons if each.name == "ModelNew"), None)
