"""A harness's batch: whether the pool stays busy, and whether the client grows."""

import subprocess
import sys
from datetime import datetime

from tests.support.helpers import KERNELS
from tools.benchmarks.figures import Figure
from tools.benchmarks.pool import bench

SLOTS = 2
HARNESS = """
import pathlib, sys, npuq
solution, problem = (pathlib.Path(sys.argv[1], name).read_text() for name in ("solution.py", "problem.py"))
evaluation = npuq.Client().evaluate((f"{solution}# {each}" for each in range(int(sys.argv[2]))), problem, rows=4)
for result in evaluation:
    print(result.started_at.isoformat(), result.finished_at.isoformat())
assert evaluation.pass_rate == 1, evaluation
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def batch():
    with bench(emulator_slots=SLOTS, job_threads=1) as on:

        def evaluate(pairs):
            command = [sys.executable, "-c", HARNESS, KERNELS / "kernelbench", str(pairs)]
            *lines, peak = subprocess.check_output(command, env=on.pool.environment, text=True).splitlines()
            return [[datetime.fromisoformat(each).timestamp() for each in line.split()] for line in lines], int(peak)

        (_, few), (spans, many) = evaluate(50), evaluate(500)
    busy, whole = sum(end - start for start, end in spans), max(map(max, spans)) - min(map(min, spans))
    yield Figure("500 pairs: the time that a slot was busy", busy / SLOTS, "s", whole, "aim >= 0.9")
    yield Figure("the client's peak memory for 500 pairs, against 50", many / 1024, "MiB", few / 1024, "aim <= 1.2")
