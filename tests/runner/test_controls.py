"""A check counts if it would have failed."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_runner.checks.spoiling import spoil_
from tests.runner.test_checks import HOLDS, LAUNCH, PRELUDE
from tests.support.helpers import KERNELS

ARRAYS = LAUNCH + "got, want = out.cpu().numpy() + 0, right.cpu().numpy()\n"
BY_NUMPY = "np.testing.assert_allclose(out.cpu().numpy(), right.cpu().numpy())\n"
OPERATOR = """
@torch.library.custom_op("test::double", mutates_args=["into"])
def double(x: torch.Tensor, into: torch.Tensor) -> None:
    into.copy_(build(4)(x))
out = torch.empty_like(x)
double(x, out)
torch.testing.assert_close(out, x * 2)
"""


@pytest.mark.parametrize(
    "body",
    [
        HOLDS,
        "print(out)\ntorch.testing.assert_close(out.cpu().double().T.contiguous(), right.cpu().double().T)",
        "assert not (out - right).any()",
        "error = (out - right).abs().max().item()\nprint(error)\nassert error < 1e-3",
        "if (out - right).abs().max() > 1e-3:\n    raise ValueError",
        "assert (out[0] - right[0]).abs().max() < 1e-3",
        HOLDS + "print(out.tolist())",
        HOLDS + "assert (out - x).abs().max() > 0.1",
    ],
)
def test_the_plain_case_costs_no_second_run(run_job, body):
    job = run_job(PRELUDE + LAUNCH + body)
    assert (job.verdict, job.controls, "control" in job.summary) == ("passed", 0, False), job


@pytest.mark.parametrize(
    ("body", "controls"),
    [
        (LAUNCH + BY_NUMPY, 1),
        (LAUNCH + "torch.testing.assert_close(out + 1, right + 1)", 1),
        (LAUNCH + "torch.save(out.cpu(), 'out.pt')\ntorch.testing.assert_close(torch.load('out.pt'), right.cpu())", 2),
        (ARRAYS + "assert got.tobytes() == want.tobytes()", 2),
        (ARRAYS + "import sys\nsys.exit(int(abs(got - want).max() > 1e-4))", 2),
        (OPERATOR, 2),
    ],
)
def test_a_pass_may_rest_on_controls(run_job, body, controls):
    job = run_job(PRELUDE + body, strict=True)
    assert (job.verdict, job.controls, job.checks[-1].by_control) == ("passed", controls, True), job
    assert "rests on" in job.summary


@pytest.mark.parametrize(
    "body",
    [
        "held = np.empty_like(want)\nheld[:] = got\ntorch.testing.assert_close(out.cpu(), torch.from_numpy(held))",
        "np.testing.assert_allclose(out.cpu().numpy(), got)\nassert abs(got).max() < abs(want).max() + 1e-3",
        "assert np.corrcoef(got.ravel(), want.ravel())[0, 1] > 0.99",
        "torch.testing.assert_close(right + 0 * out, right)",
        "torch.testing.assert_close(out.cpu(), torch.tensor(eval(str(out.cpu())[6:])), atol=1e-3, rtol=0)",
        "print([0, 0][int((got != want).any()) * 2])",
        "got[0, 0] = np.nan\nif abs(got - want).max() > 1e-4:\n    raise ValueError",
        "if (got != want).any():\n    import time\n    time.sleep(600)",
    ],
    ids=["itself", "a range", "any scale", "times zero", "as text", "a crash", "behind a NaN", "never ends"],
)
def test_what_would_not_have_failed_is_no_check(run_job, body):
    job = run_job(PRELUDE + ARRAYS + body, timeout=4 if "sleep" in body else 240)
    assert (job.verdict, job.kernels[0].checked) == ("unverified", False), job


def test_a_check_that_misses_one_wrong_element_gets_a_warning(run_job):
    job = run_job(PRELUDE + ARRAYS + "assert abs(got - want).mean() < 0.5")
    assert (job.verdict, job.codes) == ("passed", ["weak_check"]), job


def test_a_check_may_not_skip_the_nans_of_an_output(run_job):
    job = run_job(PRELUDE + ARRAYS.replace("(4)", "(3)") + "assert np.nanmax(abs(got - want)) < 1e-4")
    assert (job.verdict, "nan_ignored" in job.codes) == ("unverified", True), job


def test_a_control_leaves_no_trace(run_job):
    marks = "import os\nprint(os.listdir())\nopen('mark', 'w')\n"
    marks += "open(f'{os.environ[\"NPUQ_OUT\"]}/{os.getpid()}', 'w')\n"
    job = run_job(PRELUDE + "import os\nassert not os.path.exists('mark')\n" + marks + LAUNCH + BY_NUMPY)
    assert (job.verdict, job.log, len(job.files), job.kernels[0].launches) == ("passed", "['job.py']\n", 2, 1), job


def test_each_output_is_proven_by_itself_and_those_of_a_loop_in_one_run(run_job):
    loop = "for rows in 2, 3, 4:\n    out = build(rows)(x)[:rows]\n    "
    check = "np.testing.assert_allclose(out.cpu().numpy(), right[:rows].cpu().numpy())"
    job = run_job(PRELUDE + loop + check)
    assert ([each.checked for each in job.kernels], job.controls) == ([True] * 3, 1), job
    job = run_job(PRELUDE + "print(build(3)(x)[0].tolist())\n" + LAUNCH + BY_NUMPY)
    assert [each.checked for each in job.kernels] == [False, True], job


@pytest.mark.parametrize(
    ("question", "verdict"),
    [
        ("differs = not torch.equal(other, x)\nassert differs", "passed"),
        ("np.testing.assert_raises(AssertionError, torch.testing.assert_close, other, x)", "passed"),
        ("print(torch.equal(out, x))", "passed"),
        ("print(torch.equal(other, wrong))", "mismatch"),
        ("if torch.allclose(other, wrong, atol=0.1):\n    torch.testing.assert_close(other, wrong)", "mismatch"),
    ],
)
def test_a_comparison_is_a_question_if_the_script_wants_it_to_fail(run_job, question, verdict):
    job = run_job(PRELUDE + LAUNCH + HOLDS + "other = build(4)(x)\n" + question)
    assert job.verdict == verdict, job


SUITE = """
import numpy as np, torch
from axpy import axpy
RAN = []
def launch():
    x, out = (torch.randn(4, 1024, device="npu") for _ in range(2))
    want = (2 * x + out).cpu().numpy()
    axpy(x, out, 2.0)
    return out.cpu().numpy() + 0, want
def test_first():
    RAN.append("first")
def test_second():
    got, want = launch()
    {}
"""


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [("np.testing.assert_array_less(abs(got - want), 1e-4)", "passed"), ("assert RAN", "unverified")],
)
def test_a_suites_control_runs_only_the_tests_that_need_it(run_job, statement, verdict):
    files = {"test_it.py": SUITE.format(statement), "axpy.py": KERNELS / "axpy.py"}
    job = run_job(files, pytest=True, args=["--disable-plugin-autoload"])
    assert (job.verdict, len(job.tests), job.controls > 1) == (verdict, 2, True), job


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    shape=st.lists(st.integers(1, 5), max_size=3),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int32, torch.uint8, torch.bool]),
    how=st.sampled_from(["wreck", "double", "swap"]),
    top=st.integers(1, 9),
)
def test_spoiling_changes_any_tensor_and_keeps_indices_in_range(shape, dtype, how, top):
    before = torch.randint(top, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    spoil_(after := before.clone(), how, on_the_host=True)
    before, after = before.double(), after.double()
    assert not torch.equal(before, after)
    if not dtype.is_floating_point and before.min() < before.max():
        assert before.min() <= after.min() <= after.max() <= before.max()
