"""This tree against the first release, which pip installs from git's history."""

import re
import statistics
import subprocess
import sys
import tempfile

from tests.support.helpers import KERNELS
from tools.benchmarks.figures import Figure
from tools.benchmarks.pool import bench, medians

RELEASE = "6cb52f809b3eb2a33096cf47d57cd2e2d570091c"

TIMED = """
import time
began = time.perf_counter()
y = kernel(x)
print(f"launch took {(time.perf_counter() - began) * 1000} ms")
torch.testing.assert_close(y, expected, rtol=1e-3, atol=1e-3)
"""

SCALAR_LOOP = """
import tilelang, torch
import tilelang.language as T

POINTS, DEPTH = 64, 64
AUTOMATIC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True, tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True}

@T.prim_func
def distances(X: T.Tensor((POINTS, DEPTH), "float"), Y: T.Tensor((POINTS, POINTS), "float")):
    with T.Kernel(POINTS * POINTS, is_npu=True) as (pair, half):
        first, second = T.alloc_ub((1, 1), "float"), T.alloc_ub((1, 1), "float")
        distance = T.alloc_ub((1, 1), "float")
        if half == 0:
            T.tile.fill(distance, 0.0)
            for axis in T.serial(DEPTH):
                T.copy(X[pair // POINTS, axis : axis + 1], first)
                T.copy(X[pair % POINTS, axis : axis + 1], second)
                T.tile.sub(first, first, second)
                T.tile.abs(first, first)
                T.tile.add(distance, distance, first)
            T.copy(distance, Y[pair // POINTS, pair % POINTS : pair % POINTS + 1])

kernel, x = tilelang.compile(distances, out_idx=[1], pass_configs=AUTOMATIC), torch.randn(POINTS, DEPTH).npu()
expected = (x[:, None] - x).abs().sum(-1)
"""

SIMD_LOOP = """
import tilelang, torch
import tilelang.ascend.language as T

CORES, STEPS, POWERS = 64, 512, 8

@T.prim_func
def moments(X: T.Tensor((CORES, STEPS, 64), "float32"), Y: T.Tensor((CORES, POWERS, 64), "float32")):
    with T.Kernel(CORES) as core:
        values, sums = T.alloc_shared((STEPS, 64), "float32"), T.alloc_shared((POWERS, 64), "float32")
        T.copy(X[core, :, :], values)
        with T.SimdVF():
            power = T.simd.alloc_var(T.float32)
            for index in T.serial(POWERS):
                T.simd.vsts(sums[index, 0], T.simd.vdup(0.0, T.float32))
            for step in T.serial(STEPS):
                power = T.simd.vdup(1.0, T.float32)
                for index in T.unroll(POWERS, explicit=True):
                    power = T.simd.vmul(power, T.simd.vld(values[step, 0]))
                    T.simd.vsts(sums[index, 0], T.simd.vadd(T.simd.vld(sums[index, 0]), power))
        T.copy(sums, Y[core, :, :])

kernel, x = tilelang.compile(moments, out_idx=[1], target="ascend"), torch.rand(CORES, STEPS, 64).npu()
expected = torch.stack([(x**power).sum(1) for power in range(1, POWERS + 1)], 1)
"""


def release():
    with tempfile.TemporaryDirectory() as folder, bench() as on:
        source = f"git+{KERNELS.parent.as_uri()}@{RELEASE}"
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, source], check=True)
        then, now = on.pool.environment | {"PYTHONPATH": folder}, on.pool.environment

        def npuq(environment, *arguments):
            command = [sys.executable, "-m", "npuq", *map(str, arguments)]
            return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

        old, new = medians(15, lambda: npuq(then, "workers"), lambda: npuq(now, "workers"))
        yield Figure("`npuq workers`, start to exit", new, "ms", old, "aim <= 0.5")

        def launch(environment, script):
            return float(re.search(r"launch took (\S+) ms", npuq(environment, "run", script))[1])

        for name, kernel in {"An A2 loop over 1x1 tiles": SCALAR_LOOP, "A SIMD loop through UB": SIMD_LOOP}.items():
            script = on.script(kernel + TIMED)
            new = statistics.median(launch(now, script) for _ in range(3))
            yield Figure(f"{name}, one launch", new, "ms", launch(then, script), "aim <= 0.1")
