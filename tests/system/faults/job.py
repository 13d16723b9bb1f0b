"""A job for the bare runner, which ends as it is told."""
# ruff: noqa: F821

import fcntl
import os
import time
from pathlib import Path

number, ending, folder = (request.params[name] for name in ("number", "ending", "folder"))

device = (Path(folder) / f"{os.environ['DEVICE']}.device").open("w")
try:
    fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    (Path(folder) / f"{number}.overlap").touch()

for line in range(5):
    print(f"{number}.{line}")
    time.sleep(0.06)

if ending == "runtime_error":
    os._exit(1)
if ending in ("timeout", "cancelled"):
    time.sleep(600)
reporter.send("check", check={"passed": ending == "passed"})
finish(ending)
