"""Stands in for `torch_npu.profiler`, and writes the two files of its output that matter."""

import contextlib
import enum
from pathlib import Path

from scenario import note, setting

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level0 Level1")
AiCMetrics = enum.Enum("AiCMetrics", "AiCoreNone PipeUtilization")
_ExperimentalConfig = dict
_TABLE = "Name,Duration(us),aic_mac_ratio,aiv_vec_ratio,aiv_mte2_ratio\nmain_kernel,100.0,N/A,0.25,0.75\n"


def tensorboard_trace_handler(dir_name):
    return Path(dir_name, "host_1_ascend_pt", "ASCEND_PROFILER_OUTPUT")


@contextlib.contextmanager
def profile(*, activities, on_trace_ready, experimental_config):
    note("profile")
    yield
    note("profiled")
    on_trace_ready.mkdir(parents=True)
    (on_trace_ready / "trace_view.json").write_text('[{"name": "main_kernel", "ph": "X"}]')
    if experimental_config["aic_metrics"] is AiCMetrics.PipeUtilization and not setting("profile_is_empty"):
        (on_trace_ready / "kernel_details.csv").write_text(_TABLE)
