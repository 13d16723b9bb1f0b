"""What a language model needs to mend its kernel."""

import re

import pytest

from tests.support.helpers import CHECKOUT, KERNELS
from tests.support.kernels import DOUBLE
from tests.support.runner_fixtures import needs_triton

SOLUTION, PROBLEM = ((KERNELS / "kernelbench" / name).read_text() for name in ("solution.py", "problem.py"))
SKELETONS = re.findall(r"```python\n(.*?)```", (CHECKOUT / "client/npuq/SKILL.md").read_text(), re.S)


@pytest.mark.parametrize("number", [0, 1, pytest.param(2, marks=needs_triton)])
def test_the_skills_skeletons_pass(run_job, number):
    assert (len(SKELETONS), (job := run_job(SKELETONS[number], strict=True)).verdict) == (3, "passed"), job


def test_wrong_arithmetic_is_placed_at_the_kernel(run_job):
    job = run_job(
        {"new.py": SOLUTION.replace("1 + T", "2 + T"), "problem.py": PROBLEM}, {"rows": 4}, model="problem.py"
    )
    assert (job.verdict, job.findings[0].source) == ("mismatch", "def swiglu(gate, value, scale):"), job


@pytest.mark.parametrize(
    ("source", "old", "new", "advice"),
    [
        (SKELETONS[0], "T.Kernel(M)", "T.Kernel(M, threads=128)", "T.SimtVF(threads=128)"),
        (SKELETONS[0], "T.Kernel(M)", "T.Kernel(M, N)", "one axis"),
        (
            SKELETONS[0],
            "as i, T.SimtVF(threads=128):",
            "as i:\n      T.use_swizzle(8)\n      with T.SimtVF(threads=128):",
            "Leave T.use_swizzle out",
        ),
        (SKELETONS[0], 'target="ascend"', 'target="cuda"', 'target="ascend"'),
        (SKELETONS[0], 'device="npu"', 'device="cuda"', "torch.npu"),
        (SKELETONS[0], "a, b = torch", "assert torch.ones(1).npu().is_cuda\na, b = torch", "is_npu"),
        (DOUBLE + "double(8, 64)", "is_npu=True", "threads=128", "is_npu=True"),
    ],
    ids=["threads", "grid", "swizzle", "target", "device", "is_cuda", "threads on an A2"],
)
def test_a_habit_from_cuda_gets_its_ascend_spelling(run_job, source, old, new, advice):
    assert advice in (job := run_job(source.replace(old, new))).findings[0].message, job
