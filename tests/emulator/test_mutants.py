"""No broken version of an example kernel passes. `pytest -m long` tries them all, and `make test` a seeded sample."""

import random

import pytest

from tests.emulator.mutants import mutants
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import TRITON

SAMPLED = {
    "gemm_relu.py": 3,
    "rmsnorm.py": 2,
    "splitk_gemm.py": 2,
    "flash_attention.py": 2,
    "a2_gemm.py": 4,
    "a2_saxpy.py": 6,
    "a2_batched_gemm.py": 4,
    "a2_rmsnorm_graph.py": 4,
    "axpy.py": 1,
    "bias_gelu.py": 1,
    "kernelbench/solution.py": 1,
    **dict.fromkeys(["triton_add.py", "triton_softmax.py", "triton_matmul.py"] * TRITON.is_dir(), 2),
}
OPTIONS = {
    # With the defaults, the tile counts' sum equals their product, and eps is too small to matter.
    "a2_batched_gemm.py": {"params": {"M": 192}},
    "a2_rmsnorm_graph.py": {"params": {"EPS": 0.25}},
    "axpy.py": {"entry": "check", "params": {"rows": 4}},
    "bias_gelu.py": {"params": {"rows": 20, "columns": 256}},
    "kernelbench/solution.py": {"model": "problem.py", "files": {"problem.py": KERNELS / "kernelbench/problem.py"}},
}
HARMLESS = {
    ("a2_gemm.py", "T.barrier_all() -> pass"): "T.gemm_v0 has flags of its own",
    ("a2_gemm.py", "T.barrier_all() -> pass (2)"): "likewise",
    ("splitk_gemm.py", "split > 0 -> split >= 0 (2)"): "block 0 turns off a mode that is not on",
    ("splitk_gemm.py", "T.set_atomic_none() -> pass"): "it follows the last store, and gets a warning",
}
"""Changes that leave the result as it was, and why."""


def cases():
    for name, count in SAMPLED.items():
        broken = [each for each in mutants((KERNELS / name).read_text()) if (name, each.change) not in HARMLESS]
        sample = random.Random(0).sample(broken, count)
        for mutant in broken:
            marks = () if mutant in sample else pytest.mark.long
            yield pytest.param(name, mutant, id=f"{name} {mutant.change}", marks=marks)


@pytest.mark.parametrize("name", SAMPLED)
def test_the_kernel_itself_passes(run_job, name):
    ran = run_job(KERNELS / name, **OPTIONS.get(name, {}))
    assert (ran.verdict, ran.codes) == ("passed", []), ran


@pytest.mark.parametrize(("name", "mutant"), list(cases()))
def test_a_mutant_is_blamed(run_job, name, mutant):
    ran = run_job(mutant.source, **OPTIONS.get(name, {}))
    assert ran.verdict in ("mismatch", "compile_error", "runtime_error"), ran
