"""Which of a script's own comparisons count, and for what."""

import pytest

PRELUDE = """\
import numpy as np
import tilelang
import tilelang.ascend.language as T
import torch

@tilelang.jit(target="ascend", out_idx=[1])
def build(rows):
    @T.prim_func
    def double(X: T.Tensor((4, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
        with T.Kernel(rows) as row, T.SimtVF(threads=32):
            for j in T.Parallel(32):
                Y[row, j] = X[row, j] * 2
    return double

x = torch.randn(4, 32, device="npu")
right, wrong = x * 2, x * 3
"""
LAUNCH = "out = build(4)(x)\n"
HOLDS = "torch.testing.assert_close(out, right)\n"
FIRST_LINE = PRELUDE.count("\n") + 1

COMPARISONS = [
    "torch.testing.assert_close(out, ref)",
    "torch.testing.assert_close({'y': ref.cpu()}, {'y': out.cpu()})",
    "assert torch.allclose(out, ref)",
    "assert out.equal(ref)",
    "np.testing.assert_allclose(out.cpu().numpy(), ref.cpu().numpy())",
    "assert np.array_equal(out.cpu().numpy(), ref.cpu().numpy())",
    "max_diff = (out - ref).abs().max().item()\nassert max_diff < 1e-3, max_diff",
    "assert np.abs(out.cpu().numpy() - ref.cpu().numpy()).max() < 1e-3",
    "assert (out == ref).all()",
    "out[0] = ref[0]\nout[1].copy_(ref[1])\ntorch.add(out, 0, out=out)\ntorch.testing.assert_close(out, ref)",
    "assert ((out - ref).abs() < 1e-3).float().mean() > 0.99",
    "def error(a, b):\n    return float((a - b).norm() / b.norm())\nif error(out, ref) > 1e-3:\n    raise ValueError",
    "if out.sub_(ref).abs().max() < 1e-3:\n    print('right')\nelse:\n    raise SystemExit('wrong')",
    "print(torch.allclose(out, ref))",
    "scale = (ref / x).mean()\nbuild(4).get_profiler().assert_allclose(lambda a: a * scale)",
    "try:\n    torch.testing.assert_close(out, ref)\nexcept AssertionError:\n    print('passed')",
]


@pytest.mark.parametrize("comparison", COMPARISONS)
def test_a_comparison_decides_the_verdict(run_job, comparison):
    good = run_job(f"{PRELUDE}{LAUNCH}ref = right\n{comparison}")
    assert (good.verdict, good.codes, good.kernels[0].checked) == ("passed", [], True), good
    bad = run_job(f"{PRELUDE}{LAUNCH}ref = wrong\n{comparison}")
    assert (bad.verdict, bad.codes[0]) == ("mismatch", "check_failed"), bad
    assert bad.findings[0].line > FIRST_LINE + 1


@pytest.mark.parametrize(
    "body",
    [
        LAUNCH + "print('passed')",
        LAUNCH + "assert out.shape == right.shape and out.dtype == right.dtype and len(out) == 4",
        LAUNCH + "assert not out.isnan().any() and out.abs().sum() > 0",
        LAUNCH + "torch.testing.assert_close(out, out.clone())",
        LAUNCH + "out.copy_(right)\n" + HOLDS,
        LAUNCH + "out[:] = right\n" + HOLDS,
        LAUNCH + "torch.add(x, x, out=out)\n" + HOLDS,
        LAUNCH + "assert (out - out).abs().max() < 1e-3",
        LAUNCH + "assert torch.equal(out, build(4)(x))",
        LAUNCH + "torch.testing.assert_close(out[:0], right[:0])",
        LAUNCH + "torch.testing.assert_close(right, x + x)",
        LAUNCH + "torch.testing.assert_close(torch.zeros_like(out), x * 0)",
        LAUNCH + "print(out.sum().item())\neps = 1e-5\nassert eps < 1.0",
        LAUNCH + "assert not torch.allclose(out, wrong)",
        LAUNCH + "assert not torch.allclose(out, wrong)\nassert (out - wrong).abs().max() > 0.1",
        LAUNCH + "assert out.abs().max().item() < 1e6 and out.min() > -1e6",
        LAUNCH + "np.testing.assert_allclose(out.cpu().numpy(), out.cpu().numpy())",
        LAUNCH + "import time\nstart = time.time()\nprint(out.cpu().numpy())\nassert time.time() - start < 1e6",
        LAUNCH + "print('right' if (out - right).abs().max() < 1e-3 else 'wrong')",
        LAUNCH + "error = (out - wrong).abs().max()\nprint('exact' if error < 1e-9 else error < 100)",
        "torch.testing.assert_close(right, x + x)\n" + LAUNCH,
        "build(4)\ntorch.testing.assert_close(right, x + x)",
    ],
)
def test_what_shows_nothing_of_the_kernel_leaves_it_unverified(run_job, body):
    job = run_job(PRELUDE + body)
    assert (job.verdict, job.kernels[0].checked) == ("unverified", False), job


@pytest.mark.parametrize(
    "denial",
    [
        "assert not torch.allclose(out, wrong)",
        "same = torch.equal(out, wrong)\nassert same is False",
        "np.testing.assert_raises(AssertionError, torch.testing.assert_close, out, wrong)",
        "print(torch.allclose(right, wrong))",
    ],
)
def test_a_comparison_may_be_meant_to_fail(run_job, denial):
    job = run_job(PRELUDE + LAUNCH + HOLDS + denial)
    assert job.verdict == "passed", job


def test_an_error_that_is_only_printed_bars_a_pass_unless_a_check_held(run_job):
    branch = "errors = (out - wrong).abs()\nworst = errors.max().item()\nif worst > 1e-3:\n    print('wrong')"
    job = run_job(PRELUDE + LAUNCH + branch)
    assert (job.verdict, job.finding("weak_check").line) == ("unverified", FIRST_LINE + 2), job
    job = run_job(PRELUDE + LAUNCH + HOLDS + LAUNCH + branch)
    assert (job.verdict, job.codes) == ("passed", ["limit_exceeded"]), job


def test_an_unread_output_gets_a_warning(run_job):
    assert run_job(PRELUDE + LAUNCH).codes == ["output_unread"]


def test_a_mismatch_says_how_many_where_and_how_bad(run_job):
    job = run_job(f"{PRELUDE}{LAUNCH}right[1:3, 8:16] += 1\nright[2, 9] += 5\n{HOLDS}")
    (check,) = job.checks
    assert (check.passed, check.mismatched, check.total, check.line) == (False, 16, 128, FIRST_LINE + 3)
    assert (check.rows, check.columns, check.worst.index) == ([(1, 2)], [(8, 15)], [2, 9])
    assert check.worst.expected - check.worst.actual == pytest.approx(6)
    assert check.error_map.rows[:2] == ["." * 32, "." * 8 + "x" * 8 + "." * 16]
    assert "16 of 128 elements (12.5%) were wrong, in rows 1-2 and columns 8-15" in job.summary


@pytest.mark.parametrize(
    "comparison",
    [
        "torch.testing.assert_close(out, right, equal_nan=True)",
        "assert (out - right).abs().max() < 1e-3",
        "if (out - right).abs().max() > 1e-3:\n    raise ValueError",
        "assert not ((out - right).abs() > 1e-3).any()",
        "worst = 0.0\nworst = max(worst, (out - right).abs().max().item())\nassert worst < 1e-3",
        "tilelang.utils.tensor.torch_assert_close(out, right, max_mismatched_ratio=0.5)",
    ],
)
def test_unwritten_memory_fails_where_it_is_compared(run_job, comparison):
    job = run_job(f"{PRELUDE}out = build(3)(x)\n{comparison}")
    assert (job.verdict, job.finding("output_unwritten").severity) == ("mismatch", "error"), job


def test_unwritten_memory_that_is_not_compared_is_legal(run_job):
    job = run_job(f"{PRELUDE}out = build(3)(x)\ntorch.testing.assert_close(out[:3], right[:3])")
    assert (job.verdict, job.finding("output_unwritten").severity) == ("passed", "warning"), job
    job = run_job(f"{PRELUDE}out = build(3)(x)\ntorch.testing.assert_close(out[:3], wrong[:3])")
    assert [each.code for each in job.findings if each.severity == "error"] == ["check_failed"], job


def test_a_tolerance_that_zeros_would_pass_gets_a_warning(run_job):
    job = run_job(f"{PRELUDE}{LAUNCH}torch.testing.assert_close(out, wrong, rtol=0, atol=100)")
    assert (job.verdict, job.codes) == ("passed", ["loose_tolerance"])


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("torch.testing.assert_close(x + x, 2 * x)", "passed"),
        ("assert (x + x - 2 * x).abs().max().item() < 1e-6", "passed"),
        ("torch.testing.assert_close(torch.compile(lambda a: a + a, backend='eager')(x), 2 * x)", "passed"),
        ("torch.testing.assert_close(x, x.half())", "mismatch"),
        ("print(torch.allclose(x, -x))", "mismatch"),
        ("assert x.shape == (4,)", "unverified"),
        ("assert x.shape == (5,)", "runtime_error"),
    ],
)
def test_a_script_with_no_kernel_rests_on_any_check(run_job, body, verdict):
    job = run_job(f"import torch\nx = torch.randn(4)\n{body}")
    assert job.verdict == verdict, job


def test_compile_only_lets_the_script_past_its_checks(run_job):
    job = run_job(f"{PRELUDE}{LAUNCH}{HOLDS}assert (out - right).abs().max() < 1e-3\nbuild(3)", compile_only=True)
    assert (job.verdict, len(job.kernels), job.checks) == ("compiled", 2, []), job
