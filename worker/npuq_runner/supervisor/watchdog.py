"""Notices a job that takes too much memory, too many processes or too much disk.

A container's own limits are the hard ones. This one works without, and lets the job say where it stood.
"""

import os
import time
from pathlib import Path

from npuq_base.protocol import Limits
from npuq_runner.supervisor import processes
from npuq_runner.supervisor.accounts import Account
from npuq_runner.supervisor.folders import BYTES_PER_FILE, disk_bytes

_MEASURE_SECONDS = 5.0
"""How often folders are measured whatever the gauges say: what others delete can hide what a job writes."""


class DiskGauge:
    """Tells cheaply when enough has been written to a disk that it pays to measure folders on it."""

    def __init__(self, folder: Path, step_bytes: int) -> None:
        self._folder = folder
        self._step_bytes = step_bytes
        self._mark = self._free_bytes()

    def has_filled(self) -> bool:
        free = self._free_bytes()
        filled = free < self._mark - self._step_bytes
        self._mark = free if filled else max(free, self._mark)
        return filled

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bfree * disk.f_frsize + disk.f_ffree * BYTES_PER_FILE


class Watchdog:
    def __init__(self, limits: Limits, ancestor: int, folder: Path, account: Account) -> None:
        self._limits = limits
        self._ancestor = ancestor
        self._folder, self._cache = folder, account.cache
        self._has_own_container = account.is_alone
        self._kills = processes.out_of_memory_kills()
        self._gauges = [DiskGauge(path.parent, limits.scratch_bytes // 16) for path in (folder, account.cache)]
        self._measured = time.monotonic()

    def memory_ran_out(self) -> bool:
        """Whether the kernel has had to kill a process. Outside a container, that need not be one of this job's."""
        return processes.out_of_memory_kills() > self._kills

    def broken_limit(self) -> str | None:
        tree = processes.descendants(self._ancestor)
        if sum(process.threads for process in tree) > self._limits.processes:
            return "processes"
        if self._holds_too_much_memory(tree) or (self._has_own_container and self.memory_ran_out()):
            return "memory"
        if self._holds_too_much_disk(tree):
            return "disk"
        return None

    def _holds_too_much_memory(self, tree: list[processes.Process]) -> bool:
        limit = self._limits.memory_bytes
        if sum(process.resident_bytes for process in tree) <= limit:
            return False
        return sum(process.proportional_bytes() for process in tree) > limit

    def _holds_too_much_disk(self, tree: list[processes.Process]) -> bool:
        filled = [gauge.has_filled() for gauge in self._gauges]
        if not any(filled) and time.monotonic() < self._measured + _MEASURE_SECONDS:
            return False
        self._measured = time.monotonic()
        beyond_cache = max(0, disk_bytes(self._cache) - self._limits.cache_bytes)
        return disk_bytes(self._folder) + processes.nameless_bytes(tree) + beyond_cache > self._limits.scratch_bytes
