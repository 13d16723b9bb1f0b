"""A check that passes is worth only what it shows: weak checks, coverage, origins and inputs."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_runner.compare.opinion import Grade, second_opinion

PRELUDE = """\
import math, pickle, sys, unittest
import numpy as np
import tilelang
import tilelang.ascend.language as T
import torch
import torch.nn.functional as F

@tilelang.jit(target="ascend", out_idx=[1, 2])
def build():
    @T.prim_func
    def copy(X: T.Tensor((64, 32), "float32"), Y: T.Tensor((64, 32), "float32"), Z: T.Tensor((1,), "float32")):
        with T.Kernel(64) as row, T.SimtVF(threads=32):
            for j in T.Parallel(32):
                Y[row, j] = X[row, j]
            Z[0] = X[0, 0]
    return copy

ref = torch.randn(64, 32) + 1
given = ref.clone()
{spoil}
out, first = (each.cpu() for each in build()(given.npu()))
torch.testing.assert_close(first, given[0, :1])
"""
SPOILT = {
    "right": "",
    "doubled": "given *= 2",
    "one row": "given[-1] += 3",
    "noisy": "given += 0.01 * torch.randn(64, 32)",
    "nan": "given[-1] = math.nan",
}


@pytest.fixture
def check(run_job):
    return lambda body, how="right", **options: run_job(PRELUDE.format(spoil=SPOILT[how]) + body, **options)


@pytest.mark.parametrize(
    ("body", "how"),
    [
        ("assert F.cosine_similarity(out.flatten(), ref.flatten(), dim=0) > 0.99", "doubled"),
        ("assert (out * ref).sum() / (out.norm() * ref.norm()) > 0.99", "doubled"),
        ("assert abs((out - ref).mean().item()) < 0.1", "one row"),
        ("assert F.l1_loss(out, ref) < 0.1", "one row"),
        ("assert torch.isclose(out, ref).float().mean() > 0.9", "one row"),
        ("assert (out != ref).sum() < 100", "one row"),
        ("assert ((out - ref).abs().max() < 1e-4, 'a tuple is true')", "doubled"),
        ("assert abs(out.mean().item() - ref.mean().item()) < 0.1", "one row"),
        ("torch.testing.assert_close((out - ref).mean(), torch.tensor(0.0), rtol=0, atol=0.1)", "one row"),
    ],
)
def test_a_weak_check_passes_only_what_is_right(check, body, how):
    right, wrong = check(body), check(body, how)
    assert (right.verdict, right.codes) == ("passed", []), right
    assert "were wrong" in wrong.finding("weak_check").message
    assert wrong.verdict == "unverified" or "out.mean()" in body, wrong


@pytest.mark.parametrize(
    "body",
    [
        "assert torch.equal(out.argmax(1), ref.argmax(1))",
        "assert torch.equal(out.argsort(1), ref.argsort(1))",
        "torch.testing.assert_close(F.layer_norm(out, [32]), F.layer_norm(ref, [32]), rtol=0, atol=1e-3)",
        "assert ((out > 0) == (ref > 0)).all()",
        "torch.testing.assert_close(out / out.max(), ref / ref.max())",
        "torch.testing.assert_close(F.normalize(out), F.normalize(ref))",
    ],
)
def test_what_both_sides_leave_out_alike_is_still_compared(check, body):
    right, wrong = check(body), check(body, "doubled")
    assert (right.verdict, right.codes, wrong.verdict, wrong.codes) == ("passed", [], "passed", ["weak_check"]), wrong


@pytest.mark.parametrize(
    "body",
    [
        "torch.testing.assert_close(out.softmax(1).sum(1), torch.ones(64))",
        "assert sum(a - b for a, b in zip(out.flatten().tolist(), ref.flatten().tolist())) < 1",
        "assert min(abs(a - b) for a, b in zip(out.flatten().tolist(), ref.flatten().tolist())) < 1",
        "assert any(abs(a - b) < 1 for a, b in zip(out.flatten().tolist(), ref.flatten().tolist()))",
    ],
)
def test_a_summary_with_no_reference_in_sight_gets_a_warning(check, body):
    assert check(body, strict=True).verdict == "unverified"


def test_a_small_difference_leaves_the_authors_tolerance_standing(check):
    ran = check("assert F.mse_loss(out, ref) < 1e-3", "noisy")
    assert (ran.verdict, ran.codes) == ("passed", ["weak_check"]), ran


def test_a_weak_check_of_an_output_that_is_also_compared_in_full_is_no_doubt(check):
    ran = check("assert (out - ref.floor()).abs().max() < 1\ntorch.testing.assert_close(out, ref)")
    assert (ran.verdict, ran.codes) == ("passed", []), ran


def test_arithmetic_on_an_output_is_no_comparison(check):
    ran = check("w = torch.randn(64, 32)\nassert ((out - w) * w - (ref - w) * w).abs().max() < 1e-4")
    assert (ran.verdict, ran.codes) == ("passed", []), ran


@pytest.mark.parametrize(
    "body",
    [
        "assert torch.nan_to_num(out - ref).abs().max() < 1e-4",
        "keep = ~out.isnan()\ntorch.testing.assert_close(out[keep], ref[keep])",
    ],
)
def test_a_check_may_not_hide_nans(check, body):
    assert check(body).verdict == "passed"
    ran = check(body, "nan")
    assert (ran.verdict, ran.codes[0]) == ("mismatch", "output_not_finite"), ran


@pytest.mark.parametrize(
    ("body", "compared", "codes"),
    [
        ("", 0, ["output_unchecked"]),
        ("torch.testing.assert_close(out[:8, :8], ref[:8, :8])", 64, ["output_partly_checked"]),
        ("for _ in range(64):\n    assert torch.equal(out[0], ref[0])", 32, ["output_partly_checked"]),
        ("for row in range(64):\n    assert torch.equal(out[row], ref[row])", 2048, []),
        ("assert all((a - b).abs().max() < 1e-4 for a, b in zip(out, ref))", 2048, []),
        ("np.testing.assert_allclose(out.numpy()[:32], ref.numpy()[:32])", 1024, ["output_partly_checked"]),
    ],
)
def test_coverage(check, body, compared, codes):
    ran = check(body)
    assert (ran.verdict, ran.codes) == ("passed", codes), ran
    outputs = {each.name: (each.elements, each.written, each.compared) for each in ran.kernels[0].outputs}
    assert outputs == {"Y": (2048, 2048, compared), "Z": (1, 1, 1)}


@pytest.mark.parametrize(
    "copy",
    [
        "out.numpy().copy()",
        "np.array(out.numpy(), dtype=np.float64) + 0",
        "np.concatenate([out.numpy()[:1], out.numpy()[1:]])",
        "torch.from_numpy(out.numpy().astype('f8'))",
        "torch.tensor(out.tolist())",
        "torch.as_tensor(np.asarray(out))",
        "np.savetxt('golden.txt', out.numpy()) or np.loadtxt('golden.txt', 'f4')",
        "np.array([row for row in out.tolist()])",
        "torch.save(out, 'golden.pt') or torch.load('golden.pt')",
        "np.save('golden.npy', out.numpy()) or np.load('golden.npy')",
        "ref.new_tensor(out.numpy())",
        "__import__('json').loads(str(out.tolist()))",
        "torch.from_dlpack(torch.utils.dlpack.to_dlpack(out.clone()))",
        "out.new_tensor(out.tolist())",
        "pickle.loads(pickle.dumps(out))",
        "np.frombuffer(out.numpy().tobytes(), 'f4').reshape(64, 32)",
    ],
)
def test_an_output_is_no_reference_for_itself(check, copy):
    ran = check(f"np.testing.assert_allclose(out.numpy(), {copy})")
    assert ran.codes == ["output_unchecked"], ran


@pytest.mark.parametrize(
    "body",
    [
        "np.testing.assert_array_equal(out.numpy(), ref.numpy() * 1)",
        "torch.save(out, 'kept.pt')\nassert torch.equal(out, ref)",
        "assert torch.equal(out, pickle.loads(pickle.dumps(ref)))",
        "assert torch.equal(out, out.new_tensor(ref.tolist()))",
    ],
)
def test_a_reference_that_is_not_the_output_counts_though_it_is_exact(check, body):
    ran = check(body)
    assert (ran.verdict, ran.codes) == ("passed", []), ran


@pytest.mark.parametrize("body", ["assert len(out.nonzero()) == 2048", "assert out.gt(-99).all()"])
def test_an_assertion_that_no_reference_feeds_is_no_check(check, body):
    assert check(body).kernels[0].outputs[0].compared == 0


@pytest.mark.parametrize(
    "body",
    [
        "unittest.TestCase().assertLess((out - ref).abs().max().item(), 1e-4)",
        "unittest.TestCase().assertAlmostEqual(float((out - ref).norm()), 0)",
        "unittest.TestCase().assertEqual(out.tolist(), ref.tolist())",
        "for a, b in zip(out.flatten().tolist(), ref.flatten().tolist()):\n    assert math.isclose(a, b)",
        "np.testing.assert_array_less(np.abs(out.numpy() - ref.numpy()), 1e-4)",
        "ok = (out - ref).abs().max() < 1e-4\nsys.exit(0 if ok else 1)",
        "sys.exit(int((out - ref).abs().max() > 1e-4))",
        "wrong = (~torch.isclose(out, ref)).nonzero()\nassert len(wrong) == 0",
        "class Judge:\n    def accepts(self):\n        return (out - ref).abs().max() < 1e-4\nassert Judge().accepts()",
        "assert out.max() < 0 if not sys.argv else (out - ref).abs().max().item() < 1e-4",
        "assert (out.numpy() != ref.numpy()).nonzero()[0].size == 0",
        "assert (out.view(torch.int32) - ref.view(torch.int32)).abs().max() <= 2",
        "if (out - ref).abs().gt(1e-4).sum().item() > 0:\n    raise ValueError",
        "assert np.less_equal(np.abs(out.numpy() - ref.numpy()), 1e-4).all()",
        "np.testing.assert_((out - ref).abs().max() < 1e-4)",
    ],
)
def test_every_real_check_is_seen(check, body):
    right = check(body)
    output = right.kernels[0].outputs[0]
    assert (right.verdict, output.compared > 0 or output.by_control) == ("passed", True), right
    assert check(body, "one row").verdict == "mismatch"


@pytest.mark.parametrize(
    ("strict", "verdict"),
    [
        ("print(torch.equal(out, ref))", "passed"),
        ("try:\n    torch.testing.assert_close(out, ref)\nexcept AssertionError:\n    print('not exactly')", "passed"),
        ("assert torch.equal(out, ref)", "mismatch"),
    ],
)
def test_a_stricter_comparison_fails_only_if_it_is_asserted(check, strict, verdict):
    ran = check(f"torch.testing.assert_close(out, ref, rtol=0, atol=0.1)\n{strict}", "noisy")
    assert ran.verdict == verdict, ran


@pytest.mark.parametrize(("expected", "verdict"), [(False, "passed"), (True, "mismatch")])
def test_a_script_may_assert_that_a_comparison_gives_some_answer(check, expected, verdict):
    ran = check(f"assert torch.equal(out, ref)\nsame = {expected}\nassert torch.allclose(out, ref + 1) == same")
    assert ran.verdict == verdict, ran


def test_inputs_of_one_value_get_a_warning(run_job):
    ran = run_job(PRELUDE.format(spoil="given = ref = torch.ones(64, 32)") + "torch.testing.assert_close(out, ref)")
    assert (ran.verdict, ran.codes) == ("passed", ["uniform_inputs"]), ran


def test_skipped_rows_that_still_hold_earlier_values_get_a_warning(run_job):
    source = PRELUDE.format(spoil="").replace(", out_idx=[1, 2]", "").replace("T.Kernel(64)", "T.Kernel(60)")
    launch = "out, first = ref.npu(), ref[0, :1].npu()\nbuild()(ref.npu(), out, first)\nassert out.cpu().equal(ref)"
    ran = run_job(source[: source.index("out, first")] + launch)
    assert (ran.verdict, "the last 4 rows" in ran.finding("output_unwritten").message) == ("passed", True), ran


def test_a_time_may_be_asserted_and_rounded_on_the_emulator(check):
    timing = "ms = tilelang.profiler.do_bench(lambda: None)\nassert 0 < ms * 1e3 < 9\nprint(round(ms), round(ms, 2))"
    ran = check(f"assert torch.equal(out, ref)\n{timing}")
    assert (ran.verdict, ran.log.split()[-2:]) == ("passed", ["nan", "nan"]), ran


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("quick = ms < 9\nassert quick", "passed"),
        ("assert math.isfinite(ms)", "passed"),
        ("if not np.mean([ms]) > 0:\n    raise RuntimeError", "passed"),
        ("assert ms > 0 and (out - ref - 1).abs().max() < 0.1", "mismatch"),
        ("assert (out - ref - 1).abs().max() < 0.1 and ms > 0", "mismatch"),
    ],
)
def test_only_a_claim_about_a_time_is_waived(check, claim, verdict):
    ran = check(f"assert torch.equal(out, ref)\nms = tilelang.profiler.do_bench(lambda: None)\n{claim}")
    assert ran.verdict == verdict, ran


@settings(derandomize=True, max_examples=40, deadline=None)
@given(seed=st.integers(0, 999), size=st.integers(256, 20000), scale=st.sampled_from([1e-3, 1.0, 1e3]))
def test_rounding_is_never_far_and_a_wrong_scale_always_is(seed, size, scale):
    exact = torch.randn(size, generator=torch.Generator().manual_seed(seed))
    step = exact.abs().max() / 7
    for rounded in (exact.bfloat16(), exact.to(torch.float8_e5m2), (exact / step).round() * step):
        assert second_opinion(rounded.float() * scale, exact * scale, narrow_work=True).grade <= Grade.CLOSE
    assert second_opinion(1.5 * exact * scale, exact * scale, narrow_work=True).grade == Grade.FAR
