"""No broken version of an example kernel passes. `make test-faults` tries them all, and `make test` a seeded sample."""

import random
from pathlib import Path

import pytest

from tests.emulator.mutants import mutants

KERNELS = Path(__file__).parents[2] / "kernels"
SAMPLED = {
    "gemm_relu.py": 4,
    "rmsnorm.py": 3,
    "splitk_gemm.py": 2,
    "flash_attention.py": 2,
    "a2_gemm.py": 5,
    "a2_batched_gemm.py": 5,
    "a2_rmsnorm_graph.py": 5,
}
HARMLESS = {}
"""Changes that leave the result as it was, and why."""


def cases():
    for name, count in SAMPLED.items():
        broken = [each for each in mutants((KERNELS / name).read_text()) if (name, each.change) not in HARMLESS]
        sample = random.Random(0).sample(broken, count)
        for mutant in broken:
            yield pytest.param(name, mutant, id=f"{name} {mutant}", marks=() if mutant in sample else pytest.mark.long)


@pytest.mark.parametrize("name", SAMPLED)
def test_the_kernel_itself_passes(run_job, name):
    ran = run_job(KERNELS / name)
    assert ran.verdict == "passed", ran
    assert ran.codes == []
    assert all(kernel.checked for kernel in ran.kernels)


@pytest.mark.parametrize(("name", "mutant"), list(cases()))
def test_a_mutant_is_blamed(run_job, name, mutant):
    ran = run_job({name: mutant.source})
    assert ran.verdict in ("mismatch", "compile_error", "runtime_error"), ran
