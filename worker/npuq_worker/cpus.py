"""How many CPUs this process may keep busy. In a container, that is seldom as many as it can see."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def count_cpus(root: Path = Path("/")) -> int:
    return min([len(os.sched_getaffinity(0)), *(max(math.floor(quota), 1) for quota in _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """Of this process's cgroup and of those above it. A container may see only the top of that path."""
    mounts = root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            own = Path(path.lstrip("/"))
            for folder in (mounts / ("cpu" if controllers else "") / each for each in (own, *own.parents)):
                names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with suppress(OSError, ValueError):  # "max" is no quota.
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    yield from [quota / period] * (quota > 0)
