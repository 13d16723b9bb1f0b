"""Figures for metrics and usage. They live in Redis, so every service process gives the same ones."""

import itertools
import json
import math
from collections import Counter
from dataclasses import dataclass

from npuq.models.outcome import Outcome
from npuq_pool.store.connection import Connection

WAIT_BUCKETS = (0.1, 1, 5, 15, 60, 300, 1800, 7200)
"""In seconds, for every histogram."""
_BOUNDS = (*WAIT_BUCKETS, math.inf)


@dataclass(frozen=True)
class Histogram:
    buckets: list[tuple[float, int]]
    """How many took at most so many seconds. The last bound is infinite."""
    seconds: float


@dataclass(frozen=True)
class Usage:
    user: str
    waiting: int
    running: int
    seconds: dict[str, float]
    """All time so far, on `npu`, `emulator` and `compiler` slots."""
    recent_seconds: dict[str, float]
    """Time on `npu` and `emulator` slots as fair share counts it: halved every ten minutes."""
    weight: float
    max_running: int | None


@dataclass(frozen=True)
class Statistics:
    submitted: int
    lost_leases: int
    verdicts: dict[str, int]
    states: dict[str, int]
    """The jobs now stored, by state."""
    depths: dict[str, int]
    """Waiting jobs, by route."""
    waits: Histogram
    runs: Histogram
    compiles: Histogram
    """Of the jobs that built a kernel."""
    builds: dict[str, int]
    """Kernels, by whether the build cache gave a `hit` or a `miss`."""
    busy_seconds: dict[tuple[str, str], float]
    """By worker and slot."""
    unfinished_bytes: int
    finished_bytes: int
    users: list[Usage]


def counts_of(outcome: Outcome) -> dict[str, int]:
    """What a finished job adds to the counters."""
    counts = Counter(f"cache:{'hit' if kernel.compile.cached else 'miss'}" for kernel in outcome.kernels)
    durations = {"run": min(max(sum(outcome.timings.values()), 0), 1e9)}
    if built := [kernel.compile.seconds for kernel in outcome.kernels if not kernel.compile.cached]:
        durations["compile"] = min(max(sum(built), 0), durations["run"])  # The job's own word, which may be anything.
    for name, seconds in durations.items():
        counts[f"{name}:{next(bound for bound in _BOUNDS if seconds <= bound):g}"] = 1
        counts[f"{name}_ms"] = round(seconds * 1000)
    return counts


def read_statistics(connection: Connection) -> Statistics:
    stored = json.loads(connection.run("statistics"))
    counters = stored["counters"]
    depths: dict[str, int] = {}
    for lane, depth in stored["depths"].items():
        stage, _, route = lane.rpartition("+")
        if stage != "direct":  # the same jobs as in `rehearse`
            depths[route] = depths.get(route, 0) + depth
    return Statistics(
        submitted=counters.get("submitted", 0),
        lost_leases=counters.get("lost_leases", 0),
        verdicts=_under("verdict:", counters),
        states=stored["states"],
        depths=depths,
        waits=_histogram("wait", counters),
        runs=_histogram("run", counters),
        compiles=_histogram("compile", counters),
        builds={"hit": 0, "miss": 0} | _under("cache:", counters),
        busy_seconds={slot.partition("/")[::2]: ms / 1000 for slot, ms in _under("busy_ms:", counters).items()},
        unfinished_bytes=counters.get("open_bytes", 0),
        finished_bytes=counters.get("finished_bytes", 0),
        users=[_usage(name, fields) for name, fields in sorted(stored["users"].items())],
    )


def _histogram(name: str, counters: dict[str, int]) -> Histogram:
    counts = itertools.accumulate(counters.get(f"{name}:{bound:g}", 0) for bound in _BOUNDS)
    return Histogram(list(zip(_BOUNDS, counts, strict=True)), counters.get(f"{name}_ms", 0) / 1000)


def _usage(user: str, fields: dict[str, int]) -> Usage:
    return Usage(
        user=user,
        waiting=fields["waiting"],
        running=fields["open"] - fields["waiting"],
        seconds={resource: ms / 1000 for resource, ms in _under("ms:", fields).items()},
        recent_seconds={resource: round(seconds, 3) for resource, seconds in _under("recent:", fields).items()},
        weight=fields.get("weight", 1),
        max_running=fields.get("max_running"),
    )


def _under(prefix: str, fields: dict[str, int]) -> dict[str, int]:
    return {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}
