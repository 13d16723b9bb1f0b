"""A2/A3 files as whole jobs. The dialect's own suites are on_device/a2_*.py."""

import pytest

from tests.support.helpers import KERNELS

POSTPONED = "from __future__ import annotations\n"
GEMM = (KERNELS / "a2_gemm.py").read_text()


def line_of(source, text):
    return source[: source.index(text)].count("\n") + 1


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("a2_gemm.py", {"m": 300, "k": 200}),
        ("a2_batched_gemm.py", {"batch": 2}),
        ("a2_rmsnorm_graph.py", {"rows": 100}),
    ],
)
def test_the_examples_pass_and_claim_no_compiler_and_no_time(run_job, name, params):
    ran = run_job(KERNELS / name, params)
    assert ran.verdict == "passed", ran
    [kernel] = ran.kernels
    assert (kernel.compile.reached, kernel.source, kernel.latency) == ("traced", None, None)
    assert [each for each in ran.findings if each.severity != "note"] == []


def test_a_traced_kernel_does_not_count_as_compiled(run_job):
    ran = run_job(KERNELS / "a2_gemm.py", compile_only=True)
    assert ran.verdict == "unverified", ran


def test_an_accumulator_over_capacity_is_blamed_on_its_allocation(run_job):
    ran = run_job(KERNELS / "a2_gemm.py", {"block_m": 256, "block_n": 256})
    finding = ran.finding("over_capacity")
    assert (ran.verdict, finding.line) == ("compile_error", line_of(GEMM, "T.alloc_L0C"))
    assert "262144 bytes of L0C, and a core has 131072" in finding.message


def test_an_accumulator_that_is_never_cleared_is_named(run_job):
    ran = run_job(GEMM.replace("init=step == 0", "init=False"))
    assert ran.verdict == "mismatch", ran
    assert "`c_l0`" in ran.finding("uninitialised_memory").message


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [
        ("T.copy(a_l1, C[row, column])", "compile_error"),
        ("T.copy(c_l0, a_l1)", "compile_error"),
        ("T.shmem_put_nbi(C, C, 1, 0)", "unsupported"),
        ("T.wait_cross_flag(7)", "mismatch"),
    ],
)
def test_a_bad_statement_is_blamed_on_its_line(run_job, statement, verdict):
    source = GEMM.replace("T.copy(c_l0, C[row, column])", statement)
    ran = run_job(source)
    assert ran.verdict == verdict, ran
    assert [each.line for each in ran.findings if each.severity == "error"] == [line_of(source, statement)], ran


def test_postponed_annotations_are_a_compile_error_that_says_how_the_checks_went(run_job):
    source = GEMM.replace("import tilelang\n", f"{POSTPONED}import tilelang\n")
    ran = run_job(source)
    assert (ran.verdict, "1 check passed" in ran.summary) == ("compile_error", True), ran
    finding = ran.finding("postponed_annotations")
    assert (finding.severity, finding.source) == ("error", POSTPONED.strip())
    assert "cannot see m, n," in finding.message
    assert run_job(source, ignore=["postponed_annotations"], strict=True).verdict == "passed"


def test_postponed_annotations_run_on_mainline_too(run_job):
    source = (KERNELS / "cpu_matmul.py").read_text().replace("T.Kernel(m // block", "T.Kernel(A.shape[0] // block")
    ran = run_job(source.replace("\nimport ", f"\n{POSTPONED}import ", 1), device="cpu")
    assert (ran.verdict, "1 check passed" in ran.summary) == ("compile_error", True), ran


@pytest.mark.parametrize(("sizes", "verdict"), [((512, 128), "passed"), ((512, 1024), "compile_error")])
def test_an_autotuner_skips_configurations_that_do_not_fit(run_job, sizes, verdict):
    tuner = f"@tilelang.autotune(configs=[{{'block_m': size}} for size in {sizes}])\n@tilelang.jit"
    ran = run_job(
        GEMM.replace("@tilelang.jit", tuner).replace("BLOCK_M, BLOCK_N, BLOCK_K)", "block_n=128, block_k=64)")
    )
    assert ran.verdict == verdict, ran
    assert "bytes of" in (ran.kernels[0].tuning if verdict == "passed" else ran.summary)


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        (
            "T.add(c_l0, c_l0, c_l0)",
            "commit 95acbd7, which the emulator follows, has no T.add. Did you mean T.tile.add?",
        ),
        ("T.tile.sigmod(c_l0, c_l0)", "has no T.tile.sigmod. Did you mean T.tile.sigmoid?"),
    ],
)
def test_a_name_that_the_adapter_lacks(run_job, statement, said):
    ran = run_job(GEMM.replace("T.copy(c_l0, C[row, column])", statement))
    assert (ran.verdict, ran.summary.endswith(said)) == ("compile_error", True), ran


def test_nesting_is_no_limit(run_job):
    branches = "".join(f"\n            elif A[0] == {n}:\n                total = total + {n}" for n in range(1, 40))
    ran = run_job(f"""
import tilelang, torch
import tilelang.language as T

@T.prim_func
def main(A: T.Tensor((1,), "int32"), B: T.Tensor((2,), "int32")):
    with T.Kernel(1, is_npu=True) as (cid, vid):
        total = T.alloc_var("int32", init=5)
        for _ in T.serial(2):
            if A[0] == 0:
                total = 0{branches}
        B[vid] = total

result = tilelang.compile(main, out_idx=[1])(torch.tensor([37]).int().npu())
assert torch.equal(result.cpu(), torch.tensor([79, 79]).int())
""")
    assert ran.verdict == "passed", ran
