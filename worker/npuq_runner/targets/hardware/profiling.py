"""One launch under torch_npu's profiler: how busy each pipe was, and the trace."""

import csv
import importlib
import math
from contextlib import suppress
from pathlib import Path

from npuq_runner.records import Call


def profile(launch: Call, synchronize: Call, folder: Path) -> tuple[dict[str, float], bytes | None]:
    """Each kernel gets a capture of its own, because most of them go by the same name."""
    profiler = importlib.import_module("torch_npu.profiler")
    synchronize()
    with profiler.profile(
        activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        on_trace_ready=profiler.tensorboard_trace_handler(dir_name=str(folder)),
        experimental_config=profiler._ExperimentalConfig(
            profiler_level=profiler.ProfilerLevel.Level1,
            aic_metrics=profiler.AiCMetrics.PipeUtilization,
            data_simplification=False,
        ),
    ):
        launch()
        synchronize()
    # torch_npu makes no files of its own if msprof ends between two of its polls, so we keep and read msprof's.
    table = next(folder.rglob("op_summary_*.csv"), None)
    trace = next(folder.rglob("msprof_*.json"), None)
    return read_pipes(table) if table else {}, trace.read_bytes() if trace else None


def read_pipes(table: Path) -> dict[str, float]:
    """The `*_ratio` columns of the longest task. The chip decides which there are, and an unused core has N/A."""
    with table.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        tasks = [_numbers(row) for row in csv.DictReader(file)]
    longest = max(tasks, key=lambda task: task.get("Task Duration(us)", 0.0), default={})
    return {name.removesuffix("_ratio"): min(value, 1.0) for name, value in longest.items() if name.endswith("_ratio")}


def _numbers(row: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for name, text in row.items():
        with suppress(ValueError, TypeError):
            if math.isfinite(value := float(text)):
                numbers[name.strip()] = value
    return numbers
