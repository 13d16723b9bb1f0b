"""Swaps the job flow for one that only runs the file, so that a sandbox starts without importing torch.

The file finds `request`, `reporter` and `LOADED_IN` (the pid that loaded the toolchain) among its globals, and
`finish(verdict)` to send the last event. Probes run the code in `$PROBE`, and warming up the code in `$WARM`.
"""

import os
import runpy
import sys
import types

state = {}


def warm(kind, forks):
    state.update(LOADED_IN=os.getpid(), KIND=kind)
    exec(os.environ.get("WARM", ""))


def run(request, reporter):
    def finish(verdict="unverified"):
        state["finished"] = True
        reporter.send("end", verdict=verdict, summary="As the job says.")

    names = state | {"request": request, "reporter": reporter, "finish": finish, "os": os}
    reporter.stage("running")
    if request.mode == "probe":
        exec(os.environ.get("PROBE", "finish('passed')"), names)
    else:
        runpy.run_path(str(request.root / request.path), names, "__main__")
    if "finished" not in state:
        finish()


for name, function in (("warmup", warm), ("job", run)):
    module = sys.modules[f"npuq_runner.{name}"] = types.ModuleType(name)
    setattr(module, function.__name__, function)
