"""A sweep as a search: the best configuration at each point."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from npuq.formatting import estimate_of, latency_of, shapes, soc_of, used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel
from npuq.params import format_params, format_value
from npuq.points import Point

if TYPE_CHECKING:
    from npuq.job import Job


def varying(jobs: list[Result]) -> list[str]:
    """The parameters that are not the same in all the jobs."""
    names = dict.fromkeys(name for job in jobs for name in job.params)
    return [name for name in names if len({format_value(job.params.get(name)) for job in jobs}) > 1]


def by_point(jobs: list[Result]) -> list[tuple[Point, list[Result]]]:
    """A sweep's jobs, in groups that can be ranked. With no `points`, an axis that changes the shapes is the point."""
    shaping = [] if any(job.point for job in jobs) else [name for name in varying(jobs) if _is_shaping(name, jobs)]
    groups: dict[str, tuple[Point, list[Result]]] = {}
    for job in jobs:
        point = job.point | {name: job.params[name] for name in shaping if name in job.params}
        groups.setdefault(format_params(point), (point, []))[1].append(job)
    return list(groups.values())


def _is_shaping(name: str, jobs: list[Result]) -> bool:
    seen = defaultdict(set)
    for job in jobs:
        if job.verdict in ("passed", "compiled", "unverified"):
            others = format_params({other: value for other, value in job.params.items() if other != name})
            seen[others].add(json.dumps(sorted(set(map(problem_of, used_kernels(job))))))
    return any(len(shapes) > 1 for shapes in seen.values())


def problem_of(kernel: Kernel) -> str:
    return shapes([shape for place, shape in enumerate(kernel.shapes) if place not in kernel.workspaces])


def winner(jobs: list[Result]) -> Result | None:
    """Of those that passed: by latency if any has one, and else by the estimate's high end. Of equals, the first."""
    times = _times(jobs)
    return min((job for job in jobs if job.id in times), key=lambda job: times[job.id], default=None)


def ties(jobs: list[Result]) -> list[Result]:
    """The others that are as quick as the winner, or within the spread of its samples."""
    if not (first := winner(jobs)):
        return []
    times, spread = _times(jobs), max((each.latency.spread or 0 for each in first.kernels if each.latency), default=0)
    return [job for job in jobs if job is not first and times.get(job.id, math.inf) <= times[first.id] * (1 + spread)]


def why_no_winner(jobs: list[Result]) -> str:
    if any(job.verdict == "passed" for job in jobs):
        return "Those that passed have no latency and no estimate to rank them by. Run the search on a card."
    return "None has passed." if any(job.verdict != "compiled" for job in jobs) else "They were only compiled."


def why_no_contest(jobs: list[Result]) -> str:
    """For a sweep in which each job is a point of its own. Nothing, if that is as it was asked."""
    groups = by_point(jobs)
    if len(jobs) < 2 or len(groups) < len(jobs) or any(job.point for job in jobs):
        return ""
    names = " and ".join(groups[0][0])
    return f"Nothing was ranked, since {names} changed the tensors' shapes. To rank them anyway, give --points."


def _times(jobs: list[Result]) -> dict[str, float]:
    passed = [job for job in jobs if job.verdict == "passed"]
    times = {job.id: time for job in passed if (time := latency_of(job))}
    return times or {job.id: ends[1] for job in passed if (ends := estimate_of(job))}


def configuration_of(job: Result, point: Point, varied: Iterable[str]) -> dict[str, Any]:
    return {name: job.params[name] for name in varied if name in job.params and name not in point}


def best(jobs: Iterable["Job | Result"]) -> list[dict[str, Any]]:
    """Wait for a sweep's jobs, and give what `--save-best` writes: one entry for each point."""
    results = [job if isinstance(job, Result) else job.result() for job in jobs]
    varied, entries = varying(results), []
    for point, tried in by_point(results):
        entry: dict[str, Any] = {"point": point, "config": None}
        if job := winner(tried):
            ends, time = estimate_of(job), latency_of(job)
            entry["config"] = configuration_of(job, point, varied)
            entry |= {"by": "latency", "latency_us": time} if time else {"by": "estimate", "estimate_us": ends}
            entry |= {"soc": soc_of(job), "job": job.id}
            entry |= {"tied": tied} if (tied := [configuration_of(e, point, varied) for e in ties(tried)]) else {}
        else:
            entry["reason"] = why_no_winner(tried)
        entries.append(entry)
    return entries


def without_misfits(jobs: list[Result]) -> list[Result]:
    """A configuration that does not fit on the chip is normal in a search, as long as another does at that point."""
    kept = []
    for _, tried in by_point(jobs):
        misfits = {
            job.id for job in tried if any(f.code == "over_capacity" and f.severity == "error" for f in job.findings)
        }
        kept += [job for job in tried if job.id not in misfits] or tried
    return kept
