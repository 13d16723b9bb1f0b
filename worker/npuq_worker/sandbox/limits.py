"""What one job may use."""

import os
from dataclasses import dataclass, field

MIB = 1 << 20
GIB = 1 << 30


def _default_threads() -> int:
    return min(len(os.sched_getaffinity(0)), 8)


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 16 * GIB
    """Host memory, for all of the job's processes together."""
    processes: int = 1024
    """Processes and threads."""
    threads: int = field(default_factory=_default_threads)
    """How many threads torch and the BLAS libraries compute with."""
    scratch_bytes: int = 4 * GIB
    cache_bytes: int = 4 * GIB
    """A user's build cache on this host. One that outgrows this is emptied."""
    log_bytes: int = 8 * MIB
    """The first three quarters come from the start of the output, the rest from its end."""
    event_bytes: int = 256 * MIB
    artifact_bytes: int = 64 * MIB
    artifact_files: int = 2000
    grace_seconds: float = 2.0
    """How long a job has to leave after SIGTERM."""


def describe_bytes(count: int) -> str:
    unit, name = (GIB, "GiB") if count >= GIB else (MIB, "MiB")
    return f"{count / unit:.4g} {name}"
