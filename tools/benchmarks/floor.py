"""The floor under a job: a script's own work and TileLang's, with the kernel replaced by torch."""

import multiprocessing
import os
import shutil
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from npuq_worker.sandbox import ProcessSandbox, SandboxSpec
from tests.support.helpers import KERNELS
from tools.benchmarks.figures import Figure
from tools.benchmarks.pool import THREADS, bench, medians

SIZES = [{"m": 256, "n": 512, "k": 512}, {"m": 256, "n": 7168, "k": 2048}]


def _own_work(is_lowered, m, n, k):
    """What `kernels/gemm_relu.py` does. Its process lives on, so nothing in it is done for the first time."""
    import tilelang
    import torch

    torch.set_num_threads(THREADS)
    sys.modules["torch_npu"] = types.ModuleType("torch_npu")
    sys.modules.pop("gemm_relu", None)
    sys.path.insert(0, str(KERNELS))
    from gemm_relu import gemm_relu

    a, b = torch.randn(m, k, dtype=torch.bfloat16), torch.randn(n, k, dtype=torch.bfloat16)
    function = gemm_relu.get_tir(a, b)
    if is_lowered:
        with tilelang.tvm.target.Target("ascend"):
            tilelang.lower(function, target="ascend")
    product, reference = (torch.relu(a.float() @ b.float().T) for _ in range(2))
    torch.testing.assert_close(product, reference, rtol=1e-3, atol=1e-3)


def floor():
    environment = ProcessSandbox(SandboxSpec("emulator"))._runner_environment()
    os.environ |= {name: value for name, value in environment.items() if name.startswith(("MALLOC", "GLIBC"))}
    with bench() as on, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:

        def job(is_lowered, size):
            if is_lowered:
                shutil.rmtree(on.pool.home / "cache" / "builds", ignore_errors=True)
            on.run(KERNELS / "gemm_relu.py", "passed", **size)

        def own_work(is_lowered, size):
            alone.submit(_own_work, is_lowered, **size).result()

        for size in SIZES:
            for is_lowered, when in ((True, "never seen before"), (False, "again")):
                runs = [partial(each, is_lowered, size) for each in (own_work, job)]
                list(medians(1, *runs))
                least, ours = medians(9, *runs)
                yield Figure(f"GEMM of {'x'.join(map(str, size.values()))}, {when}", ours, "ms", least, "aim <= 1.25")
