"""What npu-smi's surveys show of one NPU: whether it is healthy, and whether someone else is using it."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from npuq_worker.ascend.discovery import Chip


class NpuHealth:
    """npu-smi shows the host's process ids, which a worker in a container cannot match with its own.

    So a process is also known by its lifetime: no job's process outlives the job.
    """

    def __init__(self) -> None:
        self.obstacle: str | None = None
        """Why the device must not be handed out."""
        self._first_seen: dict[int, float] = {}
        self._is_in_use = False
        self._last_use_ended = float("-inf")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._is_in_use = True
        try:
            yield
        finally:
            self._last_use_ended = time.monotonic()
            self._is_in_use = False

    def observe(self, chip: Chip | None, own_pids: Collection[int], began: float) -> None:
        """Take in a survey that began at this monotonic time, and has just ended."""
        pids = [pid for pid in chip.pids if pid not in own_pids] if chip else []
        self._first_seen = {pid: self._first_seen.get(pid, time.monotonic()) for pid in pids}
        foreign = [str(pid) for pid in pids if self._cannot_be_a_job(pid, began)]
        if chip is None:
            self.obstacle = "npu-smi no longer shows it"
        elif not chip.healthy:
            self.obstacle = f"npu-smi gives its health as {chip.health}"
        elif foreign:
            self.obstacle = f"in use by someone else's process {', '.join(foreign[:4])}"
        else:
            self.obstacle = None

    def _cannot_be_a_job(self, pid: int, began: float) -> bool:
        return (not self._is_in_use or self._first_seen[pid] <= self._last_use_ended) and self._last_use_ended <= began
