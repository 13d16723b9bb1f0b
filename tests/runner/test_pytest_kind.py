"""`--pytest`: a result for each test, and a verdict to gate on."""

import textwrap

import pytest

from tests.runner.scripts import CHECK, with_add
from tests.support.helpers import KERNELS
from tests.support.kernels import DOUBLE, SOFTMAX

HEADER = "import pytest, torch\nONE = torch.ones(4)\n"
PASSES = "def test_good(): torch.testing.assert_close(ONE, ONE)\n"


@pytest.fixture
def run_tests(run_job):
    def run(text, params=None, args=(), **options):
        source = {"test_it.py": HEADER + textwrap.dedent(text).lstrip()} if isinstance(text, str) else text
        # The plugins of our own test suite take seconds to load.
        return run_job(source, params, pytest=True, args=["--disable-plugin-autoload", *args], **options)

    return run


def outcomes(job):
    return {test.name.rpartition("::")[2]: test.outcome for test in job.tests}


def test_the_example_passes(run_tests):
    job = run_tests({name: KERNELS / name for name in ("test_axpy.py", "axpy.py")})
    assert (job.verdict, job.summary, job.codes) == ("passed", "3 tests: 3 passed.", []), job
    assert job.kernels[0].checked


def test_each_test_has_its_result(run_tests):
    job = run_tests("""
        def test_bad(): torch.testing.assert_close(ONE, 2 * ONE)
        def test_good(): assert 1 + 1 == 2
        def test_skipped(): pytest.skip("no card")
        @pytest.mark.xfail
        def test_known(): assert torch.equal(ONE, -ONE)
        @pytest.fixture
        def broken(): raise OSError("no data")
        def test_error(broken): pass
    """)
    assert list(outcomes(job).values()) == ["failed", "passed", "skipped", "skipped", "error"]
    assert (job.verdict, job.codes, len(job.checks)) == ("mismatch", ["check_failed", "exception"], 1), job
    assert "test_it.py::test_bad failed at test_it.py:3" in job.summary
    assert "4 of 4 elements" in job.tests[0].message
    assert job.tests[2].message == "Skipped: no card"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("", "unverified"),
        ("def test_it(): pytest.skip()", "unverified"),
        ("pytest.importorskip('no_such_module')", "unverified"),
        ("def test_shape(): assert ONE.shape == (4,)\n@pytest.mark.skip\n" + PASSES, "unverified"),
        (PASSES + "def test_it(): pytest.skip()", "passed"),
        (PASSES + "def test_it(): assert 1 == 2", "mismatch"),
        (PASSES + "def test_it(): pytest.fail('no')", "mismatch"),
        (PASSES + "def test_it(): 1 / 0", "runtime_error"),
        (PASSES + "def test_it(): pytest.exit('enough', 0)", "runtime_error"),
        (PASSES + "import no_such_module", "runtime_error"),
        (PASSES + "def test_it(:", "compile_error"),
    ],
)
def test_the_verdict(run_tests, text, verdict):
    job = run_tests(text)
    assert job.verdict == verdict, job


def test_a_failed_comparison_in_a_passing_test_fails_it_unless_it_is_meant(run_tests):
    job = run_tests("""
        def test_printed(): print(torch.allclose(ONE, -ONE))
        def test_denied(): assert not torch.allclose(ONE, -ONE)
        def test_raises():
            with pytest.raises(AssertionError):
                torch.testing.assert_close(ONE, -ONE)
    """)
    assert (job.verdict, [(each.code, each.line) for each in job.findings]) == ("mismatch", [("check_failed", 3)])


COPY = """
import tilelang
import tilelang.ascend.language as T

@tilelang.jit(target="ascend")
def build(n):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((n,), "float32")
            T.copy(X, tile)
            T.copy(tile, Y)
    return main
"""


def test_a_test_may_expect_a_compile_error(run_tests):
    expected = "def test_expected():\n    with pytest.raises(Exception):\n        build(2**20)\n"
    job = run_tests(COPY + expected + "def test_unexpected(): build(2**20)")
    assert (job.verdict, outcomes(job)) == ("compile_error", {"test_expected": "passed", "test_unexpected": "failed"})


def test_a_kernel_that_the_emulator_shows_wrong_fails_its_test(run_tests):
    racing = COPY.replace("Kernel(1)", "Kernel(2) as core").replace("copy(X,", "copy(X[core * n],")
    racing = racing.replace("X: T.Tensor((n,)", "X: T.Tensor((2 * n,)")
    job = run_tests(racing + "def test_it(): build(64)(torch.randn(128).npu(), torch.randn(64).npu())")
    assert (job.verdict, outcomes(job)) == ("mismatch", {"test_it": "failed"}), job


def test_a_kernel_is_checked_by_a_tests_own_assertion(run_tests):
    test = (
        "def test_it():\n"
        "    x, y = torch.randn(64).npu(), torch.empty(64, device='npu')\n"
        "    build(64)(x, y)\n"
        "    assert (y - x).abs().max() < 1e-6"
    )
    job = run_tests(COPY + test)
    assert (job.verdict, job.codes, job.kernels[0].checked) == ("passed", [], True), job
    assert run_tests(COPY + test, compile_only=True).verdict == "compiled"


def test_a_rehearsal_leaves_even_a_compile_error_to_the_run(run_tests):
    job = run_tests(COPY + "def test_it(): build(2**20)", mode="rehearse")
    assert (job.verdict, job.tests, len(job.kernels)) == (None, [], 1), job


def test_a_crash_names_its_test_and_keeps_the_finished_ones(run_tests):
    job = run_tests(PASSES + "def test_crash(): import ctypes; ctypes.string_at(0)")
    assert (job.verdict, outcomes(job)) == ("runtime_error", {"test_good": "passed", "test_crash": "crashed"})


def test_arguments_go_to_pytest_and_bad_ones_are_invalid(run_tests):
    assert run_tests(PASSES + "def test_bad(): assert 0", args=["-k", "good"]).verdict == "passed"
    job = run_tests(PASSES, args=["--no-such-flag"])
    assert job.verdict == "invalid"
    assert "--no-such-flag" in job.summary


def test_the_tests_stay_in_this_process_under_xdist(run_tests):
    text = "def test_it(): assert ONE.npu().device.type == 'npu'"
    assert run_tests(text, args=["-p", "xdist.plugin", "-n", "2"]).verdict == "passed"


SUITE = {
    "suite/conftest.py": "def pytest_addoption(parser): parser.addoption('--block-m', type=int, default=1)",
    "suite/test_it.py": "M = 1\ndef test_it(request): assert (M, request.config.option.block_m) == (2, 3)",
}


def test_parameters_reach_a_folders_constants_and_options(run_tests):
    assert run_tests(SUITE, {"m": 2, "block_m": 3}, path="suite").verdict == "passed"
    job = run_tests(SUITE, {"m": 2, "block": 3}, path="suite")
    assert (job.verdict, job.codes, job.tests) == ("invalid", ["unknown_parameter"], [])


def test_a_broken_conftest_is_shown_at_its_line(run_tests):
    job = run_tests(SUITE | {"suite/conftest.py": "import os\n1 / 0"}, path="suite")
    assert (job.verdict, job.summary[:21]) == ("runtime_error", "suite/conftest.py:2: "), job


AXPY = """
from axpy import axpy
def test_it():
    x, out = (torch.randn(4, 1024, device="npu") for _ in range(2))
    ref = 2 * x + out
    axpy(x, out, 2.0)
"""


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [
        ("assert (out - ref).abs().max() < 1e-4", "passed"),
        ("assert out.cpu().numpy() == pytest.approx(ref.cpu().numpy(), abs=1e-4)", "passed"),
        ("assert abs(out[0, 0].item() - ref[0, 0].item()) < 1e-4", "passed"),
        ("assert out.tolist() == out.clone().tolist()", "unverified"),
        ("return (out + ref).abs().max() < 1e-4 or (out - 2 * ref).abs().max() < 1e-4", "unverified"),
        ("try: assert (out - 2 * ref).abs().max() < 1e-4\n    except AssertionError: pass", "mismatch"),
        ("with pytest.raises(AssertionError): assert (out - 2 * ref).abs().max() < 1e-4", "unverified"),
        ("print((out - ref).abs().max())", "unverified"),
        ("assert out.abs().max() < 100", "unverified"),
        ("assert torch.cosine_similarity(out, 2 * ref).min() > 0.99", "unverified"),
        ("return torch.allclose(out, -ref)", "mismatch"),
        ("print(torch.equal(out, ref + 1e-6)); torch.testing.assert_close(out, ref + 1e-6)", "passed"),
        ("out.cpu().cuda()", "runtime_error"),
    ],
)
def test_the_evidence_decides_and_not_the_tests_outcome(run_tests, statement, verdict):
    job = run_tests({"test_it.py": f"{HEADER}{AXPY}    {statement}", "axpy.py": KERNELS / "axpy.py"})
    assert job.verdict == verdict, job


@pytest.mark.parametrize(
    ("statement", "explanation"),
    [
        ("assert [1.0, 2.0] == [1.0, 3.0]", "At index 1 diff: 2.0 != 3.0"),
        ("assert (size := len('ab')) < 3 and size * 0.5 > 4", "assert (2 < 3 and (2 * 0.5) > 4)"),
        ("assert not ONE.sum().item() == pytest.approx(4), 'why'", "assert not 4.0 == 4"),
    ],
)
def test_pytest_explains_an_assertion_as_it_was_written(run_tests, statement, explanation):
    job = run_tests(f"def test_it(): {statement}")
    assert (job.codes, job.checks) == (["test_failed"], []), job
    assert explanation in job.tests[0].message
    assert "@" not in job.tests[0].message


def test_a_call_that_a_test_expects_to_be_refused_is_no_launch(run_tests):
    right = "def test_right():\n    x, y = torch.randn(2, 64).npu()\n    y = y.clone()\n    build(64)(x, y)\n"
    right += "    assert torch.equal(x, y)\n"
    wrong = (
        "def test_wrong():\n    with pytest.raises(Exception):\n        build(32)(*torch.ones(2, 32).half().npu())\n"
    )
    job = run_tests(COPY + right + wrong)
    assert (job.verdict, job.codes, [each.launches for each in job.kernels]) == ("passed", [], [1, 0]), job


BOTH = {
    "test_both.py": """
        import pytest, torch
        import for_a2, for_950

        def test_a2():
            x = torch.randn(8, 64).half().npu()
            torch.testing.assert_close(for_a2.double(8, 64)(x), for_a2.reference(x))

        def test_950():
            x = torch.randn(8, 64).npu()
            torch.testing.assert_close(for_950.softmax(x), for_950.reference(x))

        def test_a_shared_reference():
            assert (for_a2.reference(1), for_950.reference(torch.ones(1)).item()) == (2, 1)
    """,
    "for_a2.py": DOUBLE,
    "for_950.py": SOFTMAX,
}


def test_a_suite_for_both_tilelangs_is_told_how_to_split(run_tests):
    job = run_tests(BOTH)
    assert (job.verdict, job.codes, job.tests) == ("unverified", ["mixed_dialects"], []), job
    assert all(f"npuq submit --pytest test_both.py --dialect {each}" in job.summary for each in ("adapter", "mainline"))


@pytest.mark.parametrize(("dialect", "skipped"), [("adapter", "test_950"), ("mainline", "test_a2")])
def test_each_dialect_skips_the_others_tests(run_tests, dialect, skipped):
    job = run_tests(BOTH, dialect=dialect, strict=True)
    assert (job.verdict, [name for name, each in outcomes(job).items() if each != "passed"]) == ("passed", [skipped])


@pytest.mark.parametrize(("ending", "verdict"), [("test_a2()", "passed"), ("test_a2(); test_950()", "unverified")])
def test_a_script_ends_at_a_kernel_of_the_other_dialect(run_job, ending, verdict):
    assert run_job(BOTH | {"test_both.py": textwrap.dedent(BOTH["test_both.py"]) + ending}).verdict == verdict


@pytest.mark.parametrize(
    ("code", "body"),
    [
        ("loose_tolerance", "torch.testing.assert_close(double(8, 64)(x), x * 2, rtol=0, atol=99)"),
        ("uniform_inputs", "x.fill_(1); torch.testing.assert_close(double(8, 64)(x), x * 2)"),
        ("output_partly_checked", "torch.testing.assert_close(double(8, 64)(x)[0], x[0] * 2)"),
        ("pipe_hazard", "torch.testing.assert_close(racy.double(8, 64)(x), x * 2)"),
    ],
)
def test_a_marker_ignores_a_finding_for_its_test_alone(run_tests, code, body):
    head = "import pytest, torch, racy\nfrom right import double\nx = torch.randn(8, 64).half().npu()\n"
    marked = f"{head}@pytest.mark.npuq(ignore=['{code}'])\ndef test_marked(): {body}\n"
    kernels = {"right.py": DOUBLE, "racy.py": DOUBLE.replace("SYNC: True", "SYNC: False")}
    alone, beside = (
        run_tests({"test_it.py": marked + more} | kernels, args=["--strict-markers"], strict=True)
        for more in ("", f"def test_other(): {body}")
    )
    assert (alone.verdict, alone.finding(code).severity) == ("passed", "note"), alone
    assert beside.verdict in ("unverified", "mismatch"), beside
    assert outcomes(beside)["test_marked"] == "passed"


@pytest.mark.parametrize("marker", ["ignore=['pipe_hazzard']", "'pipe_hazard'"])
def test_a_marker_that_ignores_nothing_is_refused(run_tests, marker):
    assert run_tests(f"@pytest.mark.npuq({marker})\n{PASSES}").verdict == "invalid"


def test_an_exact_test_of_one_kernel_says_nothing_of_anothers_approximation(run_tests):
    tests = """
        import torch, exact, rough
        x = torch.rand(8, 64).npu() + 1
        def test_rough(): torch.testing.assert_close(rough.double(8, 64, "float32")(x), x.rsqrt(), rtol=0.02, atol=0)
        def test_exact(): torch.testing.assert_close(exact.double(8, 64, "float32")(x), x * 2)
    """
    kernels = {"exact.py": DOUBLE, "rough.py": DOUBLE.replace("add(tile, tile, tile)", "rsqrt(tile, tile)")}
    assert run_tests({"test_it.py": tests} | kernels).codes == []
    assert run_tests({"test_it.py": tests.replace("0.02", "1e-5")} | kernels).codes == ["approximate_instruction"]


@pytest.mark.parametrize(("asks", "codes"), [("torch.equal", ["failed_check_ignored"]), ("library.is_same", [])])
def test_a_librarys_own_comparison_casts_no_doubt(run_tests, asks, codes):
    test = with_add(f"import library\ndef test_it():\n    {asks}(a, b)\n    {CHECK}")
    job = run_tests({"test_it.py": test, "library.py": "import torch\ndef is_same(x, y): return torch.equal(x, y)"})
    assert (job.verdict, job.codes) == ("passed", codes), job
