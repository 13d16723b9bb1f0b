"""A GEMM of 1024 cubed on the emulator, against torch's float32 product on the CPU in the same job."""

import json
import os
import tempfile
from pathlib import Path

from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import run_in
from tools.benchmarks.figures import Figure

JOB = """
import json, statistics, timeit
import torch
from gemm_relu import gemm_relu

a, b = torch.randn(2, 1024, 1024)
a_npu, b_npu, a_half, b_half = a.bfloat16().npu(), b.bfloat16().npu(), a.half().npu(), b.half().npu()
kernels = [lambda tile=tile: gemm_relu(a_npu, b_npu, tile, tile) for tile in (256, 128)]
contenders = [lambda: a @ b.T, *kernels, lambda: a_half @ b_half.T]
for kernel in kernels:
    torch.testing.assert_close(kernel(), (a_npu.float() @ b_npu.float().T).relu(), rtol=1e-3, atol=1e-3)

# Turn about, so that a change in the machine's load touches all alike.
rounds = [[timeit.timeit(each, number=1) * 1000 for each in contenders] for _ in range(21)]
print(json.dumps([statistics.median(times) for times in zip(*rounds)]))
"""


def emulator():
    for threads in sorted({1, min(len(os.sched_getaffinity(0)), 8)}):
        spec = SandboxSpec("emulator", limits=Limits(threads=threads))
        with tempfile.TemporaryDirectory() as cache, ProcessSandbox(spec, cache=Path(cache)) as sandbox:
            ran = run_in(sandbox, JOB, files={"gemm_relu.py": KERNELS / "gemm_relu.py"})
        assert ran.verdict == "passed", ran
        baseline, large, small, halves = json.loads(ran.log.splitlines()[-1])
        yield Figure(f"Emulated 1024-cubed GEMM, tiles of 256, threads={threads}", large, "ms", baseline, "aim <= 1.5")
        yield Figure(f"Emulated 1024-cubed GEMM, tiles of 128, threads={threads}", small, "ms", baseline, "aim <= 2.5")
        yield Figure(f"A script's float16 product of that size, threads={threads}", halves, "ms", baseline, "about 1x")
