"""What the worker fixes for the life of a sandbox."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Limits:
    """`npuq_worker.sandbox.Limits` says what each means."""

    memory_bytes: int
    processes: int
    threads: int
    scratch_bytes: int
    cache_bytes: int
    log_bytes: int
    event_bytes: int
    artifact_bytes: int
    artifact_files: int
    grace_seconds: float


@dataclass(frozen=True)
class Settings:
    kind: Literal["npu", "rehearsal", "emulator"]
    cold: bool
    """Whether each job imports the toolchain itself."""
    contained: bool
    """Whether this is root in a container of its own, where each user's jobs get their own uid."""
    jobs: Path
    """The folder for jobs' folders. The supervisor makes it, and removes it as it leaves."""
    cache: Path
    limits: Limits

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        fields = json.loads(text)
        typed = {"jobs": Path(fields["jobs"]), "cache": Path(fields["cache"]), "limits": Limits(**fields["limits"])}
        return cls(**fields | typed)
