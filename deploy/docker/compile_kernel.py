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
from npuq_runner import main, warmup
from npuq_runner.reporter import Reporter

file, soc = Path(sys.argv[1]).resolve(), sys.argv[2]
warmup.warm("rehearsal", forks=False)
with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as channel:
    folders = {"root": file.parent} | dict.fromkeys(("out", "scratch", "cache"), Path(name))
    request = Request("rehearse", "npu", soc, None, file.name, {}, Options(compile_only=True), 0, 600, **folders)
    main.run(request, Reporter(os.dup(channel.fileno()), file.parent))
    channel.seek(0)
    events = list(map(json.loads, channel))
for event in events:
    if event["type"] == "finding":
        print(event["finding"]["message"])
is_built = any(event["type"] == "kernel" and event["kernel"]["compile"]["reached"] == "binary" for event in events)
print("The kernel compiled." if is_built else "The kernel did not compile.")
sys.exit(not is_built)
