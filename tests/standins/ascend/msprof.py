"""A stand-in for `msprof --export`, whose tables torch_npu's profiler turns into its own."""

import sys
from pathlib import Path

from scenario import setting

HEADER = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),aic_mac_ratio,aiv_vec_ratio,aiv_mte2_ratio\n"
TASK = "add_kernel,add_kernel,AI_VECTOR_CORE,1.0,100.0,N/A,0.25,0.75\n"

for folder in (word.removeprefix("--output=") for word in sys.argv if word.startswith("--output=")):
    tables = Path(folder, "mindstudio_profiler_output")
    tables.mkdir(exist_ok=True)
    (tables / "msprof_1.json").write_text('[{"name": "add_kernel", "ph": "X", "ts": "1.0", "dur": 100, "pid": 1}]')
    (tables / "op_summary_1.csv").write_text(HEADER + ("" if setting("profile_is_empty") else TASK))
