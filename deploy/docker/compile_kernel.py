"""Compiles a kernel as a rehearsal would, with no driver: `compile_kernel.py FILE SOC`. Exits 1 if that fails.

An image's last step, so that a CANN and a TileLang that do not go together fail the build, and not users' jobs.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"

from npuq_base.protocol import Options, Request
from npuq_runner import job, warmup
from npuq_runner.reporter import Reporter

file, soc = Path(sys.argv[1]).resolve(), sys.argv[2]
warmup.warm("rehearsal", forks=False)
with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as channel:
    folders = {"root": file.parent} | dict.fromkeys(("out", "scratch", "cache"), Path(name))
    request = Request("rehearse", "npu", soc, None, file.name, {}, Options(compile_only=True), 0, 600, **folders)
    job.run(request, Reporter(os.dup(channel.fileno()), file.parent))
    channel.seek(0)
    ending = json.loads(channel.readlines()[-1])
print(f"{ending['verdict']}: {ending['summary']}")
sys.exit(ending["verdict"] != "compiled")
