"""`--kernel`: every way to write a kernel passes when it is right, and each guard has a bad kernel."""

import os
import textwrap
from pathlib import Path

import pytest

from tests.support.helpers import KERNELS

SIZES = {"m": 4, "n": 32}
HEADER = "import tilelang\nimport tilelang.ascend.language as T\nimport torch\n"
RELU = "Y[i, j] = T.max(X[i, j], 0)"


def source(body=RELU, reference="(x): return x.relu()", *, tensors="X Y", dtype="float32", rows="M", jit="", rest=""):
    """A factory whose kernel does `body` for each element. In `tensors`, `name:type` is a scalar."""
    arguments = ", ".join(
        name.replace(":", ": T.") if ":" in name else f'{name}: T.Tensor((M, N), "{dtype}")' for name in tensors.split()
    )
    return f"""{HEADER}
{jit}
def kernel(M, N):
    @T.prim_func
    def main({arguments}):
        with T.Kernel({rows}) as i, T.SimtVF(threads=32):
            for j in T.Parallel(N):
                {body}
    return main

def reference{reference}
{textwrap.dedent(rest)}
"""


OUT_IDX = '@tilelang.jit(target="ascend", out_idx=[-1])'
ADD = "Y[i, j] += X[i, j]"
SPLIT = "T.atomic_add(Y[0, j], X[i, j])"
SCALE = {"body": "Y[i, j] = X[i, j] * alpha", "tensors": "X alpha:float32 Y"}
PAIR = {"body": "Y[i, j] = X[i, j] + 1; Z[i, j] = X[i, j] + 2", "tensors": "X Y Z"}
RIGHT = {
    "bare factory": source(),
    "out_idx": source(jit=OUT_IDX),
    "in place": source(ADD, "(x, y): return x + y"),
    "in place, and so is the reference": source(ADD, "(x, y): y += x"),
    "accumulator": source(ADD, "(x): return x"),
    "split-K atomics": source(SPLIT, "(x): return torch.cat([x.sum(0, True), 0 * x[1:]])"),
    "reference with an out argument": source(reference="(x, out): torch.clamp(x, min=0, out=out)"),
    "reference that spoils its input": source(reference="(x): return x.relu_()"),
    "reference on the device": source(reference="(x): return x.maximum(torch.zeros(1, device='npu'))"),
    "reference that takes a size": source(reference="(x, n): return x.relu().view(-1, n)"),
    "scalar from the reference": source(reference="(x, alpha=3.0): return x * alpha", **SCALE),
    "scalar from make_inputs": source(
        reference="(x, alpha): return x * alpha",
        rest="def make_inputs(m, n): return torch.randn(m, n), torch.rand(1).item()",
        **SCALE,
    ),
    "two outputs": source(reference="(x): return x + 1, x + 2", **PAIR),
    "outputs by name": source(reference="(x): return {'z': x + 2, 'y': x + 1}", **PAIR),
    "scratch space": source("Y[i, j] = X[i, j]; Z[i, j] = Y[i, j] + 2", "(x): return x + 2", tensors="X Y Z"),
    "integers": source("Y[i, j] = X[i, j] ^ 5", "(x): return x ^ 5", dtype="int32"),
    "indices": source(
        "Y[i, j] = X[I[i, j], j]", "(x, i): return x.gather(0, i.long())", tensors="X I Y", dtype="int32"
    ),
    "half precision": source("Y[i, j] = X[i, j] / 3", "(x): return (x.double() / 3).half()", dtype="float16"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(run_job, name):
    job = run_job(RIGHT[name], SIZES)
    assert job.verdict == "passed", job
    assert [finding for finding in job.findings if finding.severity != "note"] == []
    assert job.kernels[0].checked


WRONG = {
    "no ReLU": (source("Y[i, j] = X[i, j]"), "check_failed"),
    "a tenth of a percent off": (source(reference="(x): return x.relu() * 1.001"), "check_failed"),
    "zeros for tiny values": (source(reference="(x): return x.relu() + 1e-9 * x", body="Y[i, j] = 0"), "check_failed"),
    "second output": (source(reference="(x): return x + 1, x + 3", **PAIR), "check_failed"),
    "unwritten tail": (source(rows="M - 1"), "output_unwritten"),
    "unwritten returned tail": (source(rows="M - 1", jit=OUT_IDX), "output_unwritten"),
    "forgotten output": (source(reference="(x): return x.relu(), x", tensors="X Y Z"), "output_unwritten"),
    "modified input": (source(f"{RELU}; X[i, j] = 0"), "input_modified"),
    "shape that broadcasts": (source(reference="(x): return x.relu()[None]"), "wrong_shape"),
    "dtype": (source(reference="(x): return x.relu().double()"), "wrong_dtype"),
    "NaN": (source("Y[i, j] = T.sqrt(X[i, j])", "(x): return x.abs().sqrt()"), "output_not_finite"),
    "too few outputs": (source(reference="(x): return x.relu(), x"), "wrong_outputs"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_a_mismatch(run_job, name):
    text, code = WRONG[name]
    job = run_job(text, SIZES)
    assert job.verdict == "mismatch", job
    assert (job.finding(code).severity, job.finding(code).file) == ("error", "job.py")


@pytest.mark.parametrize(
    ("text", "output", "verdict", "codes"),
    [
        (source(), [], "unverified", []),
        (source(tensors="X Y Z"), [], "unverified", ["tensor_untouched"]),
        (source(tensors="X Y Z"), ["Z"], "mismatch", ["tensor_untouched", "output_unwritten", "input_unread"]),
        (source(rows="M - 1"), [], "mismatch", ["output_unwritten", "input_unread"]),
        (WRONG["NaN"][0], [], "mismatch", ["output_not_finite", "first_nan"]),
    ],
    ids=["right", "untouched", "named and untouched", "tail", "NaN"],
)
def test_with_no_reference_only_the_guards_judge(run_job, text, output, verdict, codes):
    job = run_job(text, SIZES, kernel="kernel", output=output)
    assert (job.verdict, job.codes) == (verdict, codes), job


def test_output_chooses_and_orders_what_is_compared(run_job):
    text = source(reference="(x): return x + 2", **PAIR)
    assert run_job(text, SIZES).codes == ["ambiguous_outputs"]
    job = run_job(text, SIZES, reference="reference", output=["z"])
    assert (job.verdict, job.codes) == ("passed", ["output_unchecked"]), job
    swapped = source(reference="(x): return x + 2, x + 1", **PAIR)
    assert run_job(swapped, SIZES, reference="reference", output=["Z", "Y"]).verdict == "passed"


def test_tolerances_can_be_set_and_a_useless_one_gets_a_warning(run_job):
    text = WRONG["a tenth of a percent off"][0]
    job = run_job(text, SIZES, rtol=0.01, atol=0)
    assert (job.verdict, job.codes, job.checks[0].rtol, job.checks[0].atol) == ("passed", [], 0.01, 0)
    assert run_job(text, SIZES, atol=100).codes == ["loose_tolerance"]


def test_a_reference_that_is_all_nan_verifies_nothing(run_job):
    inputs = "def make_inputs(m, n): return -1 - torch.rand(m, n)"
    job = run_job(source("Y[i, j] = T.sqrt(X[i, j])", "(x): return x.sqrt()", rest=inputs), SIZES)
    assert (job.verdict, job.codes) == ("unverified", ["reference_not_finite"]), job


def test_a_seed_replays_its_inputs(run_job):
    first, again, other = (run_job(WRONG["no ReLU"][0], SIZES, seed=seed).checks[0].worst for seed in (5, 5, 6))
    assert first == again != other


def test_each_round_has_other_inputs_until_the_first_is_repeated(run_job):
    sums = run_job(source(reference="(x): print('sum', x.sum().item()); return x.relu()"), SIZES).log
    first, second, third, repeat, _ = (line for line in sums.splitlines() if line.startswith("sum"))
    assert len({first, second, third}) == 3
    assert repeat == first


GELU = (KERNELS / "bias_gelu.py").read_text()


@pytest.mark.parametrize(
    ("text", "params", "options", "code", "named"),
    [
        (source(), {"m": 4}, {}, "missing_parameter", "-p N="),
        (GELU, {"rows": 11}, {}, "missing_parameter", "-p columns="),
        (GELU, {"columns": 256}, {}, "missing_parameter", "-p rows="),
        (GELU, {"rows": 11, "colums": 256}, {}, "unknown_parameter", "Did you mean columns?"),
        (GELU, {"rows": 11, "columns": 256, "block_row": 4}, {}, "unknown_parameter", "Did you mean block_rows?"),
        (GELU, {"rows": 1.5, "columns": 256}, {}, "bad_parameter", "whole number"),
        (source(), SIZES | {"k": 1}, {"compile_only": True}, "unknown_parameter", "k reaches nothing"),
        (source(), SIZES, {"kernel": "kernal"}, "unknown_function", "Did you mean kernel?"),
        (source(), SIZES, {"reference": "ref"}, "unknown_function", "reference"),
        (source(), SIZES, {"output": ["W"]}, "unknown_output", "X, Y"),
        (source(reference="(x, eps): return x"), SIZES, {}, "missing_parameter", "-p eps="),
        (source(rest="def make_inputs(): return torch.ones(3)"), SIZES, {}, "bad_inputs", "[4, 32]"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_job_that_cannot_be_run_says_why(run_job, text, params, options, code, named):
    job = run_job(text, params, **options)
    assert (job.verdict, job.codes) == ("invalid", [code]), job
    assert named in job.summary


def test_make_inputs_shows_the_sizes_and_sees_the_constants(run_job):
    job = run_job(GELU + "ROWS = 1\ndef make_inputs(): return torch.rand(ROWS, 256), torch.rand(256)", {"rows": 3})
    assert (job.verdict, job.kernels[0].shapes) == ("passed", [[3, 256], [256], [3, 256]]), job


def test_a_size_may_be_an_expression_of_dynamic_ones(run_job):
    text = f"""{HEADER}
n = T.dynamic("n")

@T.prim_func
def every_other(X: T.Tensor((n, 32), "float32"), Y: T.Tensor(((n + 1) // 2, 32), "float32")):
    with T.Kernel((n + 1) // 2) as i, T.SimtVF(threads=32):
        for j in T.Parallel(32):
            Y[i, j] = X[2 * i, j]

def reference(x):
    return x[::2]
"""
    job = run_job(text, {"n": 5})
    assert (job.verdict, job.kernels[0].shapes) == ("passed", [[5, 32], [3, 32]]), job


def test_compile_only_needs_no_dynamic_size(run_job):
    job = run_job(GELU, {"columns": 256}, compile_only=True)
    assert (job.verdict, job.kernels[0].launches) == ("compiled", 0), job


def test_a_wrapper_is_called_with_the_files_inputs(run_job):
    rest = """
        def make_inputs(m): return torch.randn(m, 32)
        def relu(x): return kernel(*x.shape)(x)
    """
    job = run_job(source(jit=OUT_IDX, rest=rest), {"m": 4}, kernel="relu", reference="reference")
    assert (job.verdict, job.kernels[0].checked) == ("passed", True), job


def test_an_eager_kernel_takes_a_scalar_and_works_in_place(run_job):
    text = (KERNELS / "axpy.py").read_text() + "def reference(x, y, alpha): return y + alpha * x"
    job = run_job(text, {"rows": 2, "columns": 256, "alpha": -2}, kernel="axpy", reference="reference")
    assert job.verdict == "passed", job


def test_a_kernel_of_the_adapters_dialect_passes(run_job):
    text = """
        import tilelang
        import tilelang.language as T

        pass_configs = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}

        def add(B, N):
            shape = (2 * B, N)

            @T.prim_func
            def main(L: T.Tensor(shape, "float"), R: T.Tensor(shape, "float"), C: T.Tensor(shape, "float")):
                with T.Kernel(B, is_npu=True) as (cid, vid):
                    left, right = T.alloc_ub((N,), "float"), T.alloc_ub((N,), "float")
                    with T.Scope("V"):
                        T.copy(L[2 * cid + vid, :], left)
                        T.copy(R[2 * cid + vid, :], right)
                        T.tile.add(left, left, right)
                        T.copy(left, C[2 * cid + vid, :])

            return main

        def ref_program(a, b):
            return a + b
    """
    job = run_job(text, {"b": 2, "n": 64})
    assert job.verdict == "passed", job


ON_THE_CPU = """
    import tilelang
    import tilelang.language as T

    @T.prim_func
    def double(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32"), shift: T.int32):
        with T.Kernel(1):
            for i in T.serial(64):
                Y[i] = X[i] * 2
            Y[63 + shift] = X[63] * 2

    def reference(x):
        return x * 2

    pass_configs = {"tl.disable_safe_memory_legalize": True}
"""


def test_a_real_kernel_is_timed_beside_its_reference_and_checked_again(run_job):
    job = run_job(ON_THE_CPU, {"shift": 0}, device="cpu")
    (kernel,) = job.kernels
    assert (job.verdict, len(job.checks)) == ("passed", 5), job
    assert kernel.speedup == pytest.approx(kernel.reference_latency.median_us / kernel.latency.median_us, rel=0.01)


def test_a_write_just_past_a_tensor_is_seen_with_no_emulator(run_job):
    job = run_job(ON_THE_CPU, {"shift": 1}, device="cpu")
    assert (job.verdict, job.codes) == ("mismatch", ["out_of_bounds"]), job


@pytest.mark.skipif("NPUQ_TEST_SAMPLES" not in os.environ, reason="NPUQ_TEST_SAMPLES names the samples' folder")
@pytest.mark.parametrize(("m", "verdict"), [(256, "passed"), (300, "mismatch")])
def test_the_sample_gemm(run_job, m, verdict):
    sample = Path(os.environ["NPUQ_TEST_SAMPLES"], "gemm_relu.py")
    job = run_job(sample, {"m": m, "n": 448, "k": 256}, kernel="matmul_relu", reference="ref_program")
    assert job.verdict == verdict, job


def test_a_reference_that_launches_the_kernel_is_none(run_job):
    text = source("Y[i, j] = X[i, j]", "(x): return kernel(4, 32)(x.npu()).cpu()", jit=OUT_IDX)
    job = run_job(text, SIZES, kernel="kernel", reference="reference")
    assert (job.verdict, job.codes) == ("unverified", ["bad_reference"]), job


def test_a_difference_at_another_scale_alone_is_a_warning(run_job):
    job = run_job(source(reference="(x): return x.clamp(0, 6)"), SIZES)
    assert (job.verdict, job.codes) == ("passed", ["differs_on_other_inputs"]), job


def test_a_kernel_that_is_more_exact_than_its_reference_is_right(run_job):
    job = run_job(source("Y[i, j] = X[i, j]", "(x): return x + 512 - 512", dtype="float16"), SIZES)
    assert (job.verdict, job.codes) == ("passed", ["reference_imprecise"]), job
