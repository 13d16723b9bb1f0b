"""Figures for metrics and usage. They live in Redis, so every service process gives the same ones."""

import itertools
import json
import math
from dataclasses import dataclass

from npuq_pool.store.connection import Connection

WAIT_BUCKETS = (0.1, 1, 5, 15, 60, 300, 1800, 7200)


@dataclass(frozen=True)
class Usage:
    user: str
    waiting: int
    running: int
    seconds: dict[str, float]
    """All time so far, on `npu`, `emulator` and `compiler` slots."""
    recent_seconds: dict[str, float]
    """Time on `npu` and `emulator` slots as fair share counts it: halved every ten minutes."""


@dataclass(frozen=True)
class Statistics:
    submitted: int
    lost_leases: int
    verdicts: dict[str, int]
    states: dict[str, int]
    """The jobs now stored, by state."""
    depths: dict[str, int]
    """Waiting jobs, by route."""
    wait_buckets: list[tuple[float, int]]
    """How many jobs waited at most so many seconds for a device. The last bound is infinite."""
    wait_seconds: float
    busy_seconds: dict[tuple[str, str], float]
    """By worker and slot."""
    unfinished_bytes: int
    finished_bytes: int
    users: list[Usage]


def read_statistics(connection: Connection) -> Statistics:
    stored = json.loads(connection.run("statistics"))
    counters = stored["counters"]
    waits = _under("wait:", counters)
    counts = [waits.get(f"{bound:g}", 0) for bound in (*WAIT_BUCKETS, math.inf)]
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
        wait_buckets=list(zip((*WAIT_BUCKETS, math.inf), itertools.accumulate(counts), strict=True)),
        wait_seconds=counters.get("wait_ms", 0) / 1000,
        busy_seconds={slot.partition("/")[::2]: ms / 1000 for slot, ms in _under("busy_ms:", counters).items()},
        unfinished_bytes=counters.get("open_bytes", 0),
        finished_bytes=counters.get("finished_bytes", 0),
        users=[_usage(name, fields) for name, fields in sorted(stored["users"].items())],
    )


def _usage(user: str, fields: dict[str, int]) -> Usage:
    return Usage(
        user=user,
        waiting=fields["waiting"],
        running=fields["open"] - fields["waiting"],
        seconds={resource: ms / 1000 for resource, ms in _under("ms:", fields).items()},
        recent_seconds={resource: round(seconds, 3) for resource, seconds in _under("recent:", fields).items()},
    )


def _under(prefix: str, fields: dict[str, int]) -> dict[str, int]:
    return {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}
