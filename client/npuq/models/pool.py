"""The pool's workers and their devices."""

from datetime import datetime

from npuq.models.base import Document


class Device(Document):
    """Something that runs one job at a time."""

    name: str
    """Unique within its worker: `npu0`, `emulator0`."""
    kind: str
    """`npu` or `emulator`. An emulator slot also serves `--device cpu`."""
    family: str | None = None
    """`a2`, `a3` or `950`."""
    soc: str | None = None
    state: str = "idle"
    """`starting`, `idle`, `busy`, `drained`, `quarantined`, `unavailable` or `offline`."""
    reason: str | None = None
    """Why it takes no jobs."""
    job: str | None = None
    health: str | None = None
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    card: int | None = None
    chip: int | None = None
    physical_id: int | None = None
    logical_id: int | None = None


class Worker(Document):
    name: str
    online: bool = True
    sandbox: str
    """`docker` or `process`."""
    toolchains: dict[str, dict[str, str]] = {}
    """The versions in each toolchain, by its name: `mainline`, `adapter` or `emulator`."""
    version: str | None = None
    """Of npuq. Its first release does not give one."""
    edition: int = 1
    """Of the job options that it knows. A job with a later option waits for a worker that knows it."""
    devices: list[Device] = []
    last_seen: datetime | None = None


class WorkerList(Document):
    workers: list[Worker]
