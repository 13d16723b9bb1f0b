"""Swaps the job flow for one that only runs the file, so that a sandbox starts without importing torch.

The file finds `request`, `reporter` and `LOADED_IN` (the pid that loaded the toolchain) among its globals, and
`finish(verdict)` to report what leads to it. Probes run the code in `$PROBE`, and warming up the code in `$WARM`.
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
        if verdict not in ("passed", "compiled", "unverified", None):
            finding = {"code": "as_told", "severity": "error", "message": "As the job says."}
            reporter.send("finding", finding=finding, verdict=verdict)
        reporter.send("end", passed=int(verdict == "passed"))

    names = state | {"request": request, "reporter": reporter, "finish": finish, "os": os}
    reporter.stage("running")
    if request.mode == "probe":
        exec(os.environ.get("PROBE", "finish('passed')"), names)
    else:
        runpy.run_path(str(request.root / request.path), names, "__main__")
    if "finished" not in state:
        finish()


for name, function in (("warmup", warm), ("main", run)):
    module = sys.modules[f"npuq_runner.{name}"] = types.ModuleType(name)
    setattr(module, function.__name__, function)
