"""The Triton examples on the emulator, with all its checks, against Triton's own interpreter."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import TRITON, run_in
from tools.benchmarks.figures import Figure
from tools.benchmarks.pool import bench, medians

EXAMPLES = {f"triton_{name}.py": KERNELS / f"triton_{name}.py" for name in ("add", "softmax", "matmul")}
LAUNCHES = """
import json, statistics, timeit, tracemalloc
import torch
from triton_add import add
from triton_matmul import matmul
from triton_softmax import softmax

def launches(scale):
    x = torch.randn(1024 * scale, 1024, device=DEVICE)
    a, b = (torch.randn(rows, 512, device=DEVICE).half() for rows in (512 * scale, 512))
    return [(add, x, x.clone()), (softmax, x), (matmul, a, b)]

def milliseconds(function, *tensors):
    return statistics.median(timeit.repeat(lambda: function(*tensors), number=1, repeat=5)) * 1000

def peak(function, *tensors):
    tracemalloc.start()
    size = function(*tensors).nbytes + sum(each.nbytes for each in tensors)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [(size + most) / 2**20, size / 2**20]

print(json.dumps([[milliseconds(*each) for each in launches(1)], [peak(*each) for each in launches(10) * (DEVICE == "npu")]]))
"""  # noqa: E501
ON_THE_CPU = """
import sys, types, numpy
from triton.runtime.interpreter import ReduceOps
sys.modules["torch_npu"], DEVICE = types.ModuleType("torch_npu"), "cpu"
# As it is released, it takes a maximum element by element, which would make the softmax fifty times slower.
slow = ReduceOps.apply_impl
ReduceOps.apply_impl = lambda op, x: op.min_max(x[0], numpy.max) if "max" in op.combine_fn.__name__ else slow(op, x)
"""


def triton():
    variables = {"PYTHONPATH": f"{TRITON}{os.pathsep}{KERNELS}", "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as cache:
        printed = subprocess.check_output([sys.executable, "-c", ON_THE_CPU + LAUNCHES], env=os.environ | variables)
        with _sandbox(cache) as sandbox:
            ran = run_in(sandbox, f"DEVICE = 'npu'{LAUNCHES}", files=EXAMPLES)
    (theirs, _), (ours, peaks) = (json.loads(each.splitlines()[-1]) for each in (printed, ran.log))
    for name, own, other, (most, tensors) in zip(EXAMPLES, ours, theirs, peaks, strict=True):
        yield Figure(f"A launch of {name}", own, "ms", other, "aim <= 0.2")
        yield Figure("    its memory at ten times the size", most, "MiB", tensors, "aim <= 3")
    with bench() as on:
        path = KERNELS / "triton_add.py"
        fresh, known = medians(5, partial(_fresh, path), partial(on.run, path, "passed"))
        yield Figure("triton_add.py, submit to verdict", known, "ms", fresh, "aim <= 0.1")


def _sandbox(cache, cold=False):
    return ProcessSandbox(
        SandboxSpec("emulator", limits=Limits(threads=1), cold=cold), cache=Path(cache), triton=TRITON
    )


def _fresh(path):
    with tempfile.TemporaryDirectory() as cache, _sandbox(cache, cold=True) as sandbox:
        assert run_in(sandbox, path).verdict == "passed"
