"""This tree against the latest release, which pip installs from git's history."""

import subprocess
import sys
import tempfile
from functools import partial

from npuq import Options
from tests.support.helpers import KERNELS
from tools.benchmarks.figures import Figure
from tools.benchmarks.pool import bench, medians

RELEASE = "08628339956c608f30a0adf7849f222775718d68"
CHECK = "torch.testing.assert_close("
THROUGH_NUMPY = "import numpy; (lambda a, b, **limits: numpy.testing.assert_allclose(*(\n"
THROUGH_NUMPY += "    each.cpu().float().numpy() for each in (a, b)), **limits))("


def release():
    with tempfile.TemporaryDirectory() as folder:
        source = f"git+{KERNELS.parent.as_uri()}@{RELEASE}"
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, source], check=True)
        with bench(packages=folder) as then, bench() as now:

            def figure(name, rounds, path, verdict="passed", **asked):
                runs = [partial(each.run, path, verdict, **asked) for each in (then, now)]
                list(medians(1, *runs))  # So that the builds are cached.
                old, new = medians(rounds, *runs)
                return Figure(name, new, "ms", old)

            yield figure("an empty script", 200, now.empty, "unverified")
            for name in ("gemm_relu.py", "a2_gemm.py", "rmsnorm.py", "flash_attention.py"):
                yield figure(f"kernels/{name}", 15, KERNELS / name)
            yield figure("kernels/gemm_relu.py, 256x7168x2048", 15, KERNELS / "gemm_relu.py", n=7168, k=2048)
            controlled = now.script((KERNELS / "gemm_relu.py").read_text().replace(CHECK, THROUGH_NUMPY))
            yield figure("kernels/gemm_relu.py, checked by numpy", 15, controlled)
            pair = KERNELS / "kernelbench"
            yield figure(
                "kernels/kernelbench", 15, pair / "solution.py", options=Options(model=str(pair / "problem.py"))
            )
