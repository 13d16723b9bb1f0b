"""`torch_npu.profiler`. A script runs under it as on a card, and it records nothing."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerAction, schedule

from npuq_emulator.device.no_time import not_measured

__all__ = [
    "AiCMetrics",
    "ExportType",
    "HostSystem",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
ExportType = Enum("ExportType", "Db Text")
HostSystem = Enum("HostSystem", "CPU MEM DISK NETWORK OSRT NUMA")
AiCMetrics = Enum(
    "AiCMetrics",
    "PipeUtilization ArithmeticUtilization ResourceConflictRatio Memory MemoryL0 MemoryUB MemoryAccess L2Cache",
)
_ExperimentalConfig = dict

has_run = False


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def tensorboard_trace_handler(dir_name: str | None = None, *args: Any, **options: Any) -> Callable[[Any], None]:
    return lambda profiler: Path(dir_name or ".").mkdir(parents=True, exist_ok=True)


class profile:
    def __init__(self, *, on_trace_ready: Callable[[Any], Any] | None = None, **options: Any) -> None:
        self._on_trace_ready, self.step_num = on_trace_ready, 0

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        global has_run
        has_run = True
        not_measured()

    def step(self) -> None:
        self.step_num += 1

    def stop(self) -> None:
        if self._on_trace_ready:
            self._on_trace_ready(self)

    def export_chrome_trace(self, output_path: str) -> None:
        Path(output_path).write_text("[]")
