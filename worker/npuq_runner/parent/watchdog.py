"""Notices a job that takes too much memory, too many processes or too much disk.

A container's own limits are the hard ones. This one works without, and lets the job say where it stood.
"""

import shutil
from pathlib import Path

from npuq_runner.parent import processes
from npuq_runner.parent.folders import disk_bytes
from npuq_runner.parent.settings import Limits


class DiskGauge:
    """Tells cheaply when enough has been written to a disk that it pays to measure folders on it."""

    def __init__(self, folder: Path, step_bytes: int) -> None:
        self._folder = folder
        self._step_bytes = step_bytes
        self._mark = shutil.disk_usage(folder).free

    def has_filled(self) -> bool:
        free = shutil.disk_usage(self._folder).free
        filled = free < self._mark - self._step_bytes
        self._mark = free if filled else max(free, self._mark)
        return filled


class Watchdog:
    def __init__(self, limits: Limits, ancestor: int, folder: Path, cache: Path) -> None:
        self._limits = limits
        self._ancestor = ancestor
        self._folder, self._cache = folder, cache
        self._gauges = [DiskGauge(path.parent, limits.scratch_bytes // 16) for path in (folder, cache)]

    def broken_limit(self) -> str | None:
        tree = processes.descendants(self._ancestor)
        if sum(process.threads for process in tree) > self._limits.processes:
            return "processes"
        if self._holds_too_much_memory(tree):
            return "memory"
        if self._holds_too_much_disk():
            return "disk"
        return None

    def _holds_too_much_memory(self, tree: list[processes.Process]) -> bool:
        limit = self._limits.memory_bytes
        if sum(process.resident_bytes for process in tree) <= limit:
            return False
        return sum(process.proportional_bytes() for process in tree) > limit

    def _holds_too_much_disk(self) -> bool:
        filled = [gauge.has_filled() for gauge in self._gauges]
        if not any(filled):
            return False
        beyond_cache = max(0, disk_bytes(self._cache) - self._limits.cache_bytes)
        return disk_bytes(self._folder) + beyond_cache > self._limits.scratch_bytes
