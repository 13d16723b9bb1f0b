"""A sweep as a search: the best configuration at each point."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from npuq.formatting import estimate_of, latency_of, soc_of, used_kernels
from npuq.models.job import Result
from npuq.params import format_params, format_value
from npuq.points import Point

if TYPE_CHECKING:
    from npuq.job import Job


def varying(jobs: list[Result]) -> list[str]:
    """The parameters that are not the same in all the jobs."""
    names = dict.fromkeys(name for job in jobs for name in job.params)
    return [name for name in names if len({format_value(job.params.get(name)) for job in jobs}) > 1]


def by_point(jobs: list[Result]) -> list[tuple[Point, list[Result]]]:
    """A sweep's jobs, in groups that can be ranked. An axis that changes the tensors' shapes belongs to the point."""
    shaping = [name for name in dict.fromkeys(name for job in jobs for name in job.params) if _is_shaping(name, jobs)]
    groups: dict[str, tuple[Point, list[Result]]] = {}
    for job in jobs:
        point = job.point | {name: job.params[name] for name in shaping if name in job.params}
        groups.setdefault(format_params(point), (point, []))[1].append(job)
    return list(groups.values())


def _is_shaping(name: str, jobs: list[Result]) -> bool:
    seen = defaultdict(set)
    for job in jobs:
        if job.verdict in ("passed", "compiled", "unverified") and name not in job.point:
            others = format_params({other: value for other, value in job.params.items() if other != name})
            seen[others].add(json.dumps([kernel.shapes for kernel in used_kernels(job)]))
    return any(len(shapes) > 1 for shapes in seen.values())


def winner(jobs: list[Result]) -> Result | None:
    """Of those that passed: by latency if any has one, and else by the estimate's high end."""
    passed = [job for job in jobs if job.verdict == "passed"]
    times = {job.id: time for job in passed if (time := latency_of(job))}
    times = times or {job.id: ends[1] for job in passed if (ends := estimate_of(job))}
    return min((job for job in passed if job.id in times), key=lambda job: times[job.id], default=None)


def best(jobs: Iterable["Job | Result"]) -> list[dict[str, Any]]:
    """Wait for a sweep's jobs, and give what `--save-best` writes: one entry for each point."""
    results = [job if isinstance(job, Result) else job.result() for job in jobs]
    varied, entries = varying(results), []
    for point, tried in by_point(results):
        entry: dict[str, Any] = {"point": point, "config": None}
        if job := winner(tried):
            ends, time = estimate_of(job), latency_of(job)
            entry["config"] = {
                name: value for name, value in job.params.items() if name in varied and name not in point
            }
            entry |= {"by": "latency", "latency_us": time} if time else {"by": "estimate", "estimate_us": ends}
            entry |= {"soc": soc_of(job), "job": job.id}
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
