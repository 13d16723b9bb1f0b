"""Real files by an author who had no NPU, with their real bugs. NPUQ_TEST_SAMPLES names their folder."""

import os
from pathlib import Path

import pytest

from npuq import Options

SAMPLES = os.environ.get("NPUQ_TEST_SAMPLES")
pytestmark = pytest.mark.skipif(not SAMPLES, reason="NPUQ_TEST_SAMPLES is not set")

DEEP_GEMM = "class _C:\n    get_num_sms = staticmethod(lambda: 32)\n"
PRENORM = {
    "num_tokens": 256,
    "mhc_mult3": 24,
    "mhc_hidden_size": 1024,
    "block_mhc_mult3": 32,
    "num_aic_cores": 8,
    "num_k_splits": 4,
    "cores_per_split": 2,
    "num_hidden_blocks_per_split": 1,
    "num_l0b_stages": 2,
    "num_l0c_stages": 16,
    "num_token_blocks_per_chunk": 32,
}


@pytest.fixture
def submit(pool, tmp_path):
    def submit(name, *edits, params=None, **options):
        source = Path(SAMPLES, name).read_text(encoding="utf-8")
        for edit in edits:
            source = edit(source)
        (tmp_path / name).write_text(source, encoding="utf-8")
        with pool.client() as client:
            return client.submit(tmp_path / name, options=Options(**options), **params or {}).result()

    return submit


def said(result):
    return "\n".join([result.summary, *(finding.message for finding in result.findings)])


def inside_a_vector_function(source):
    lines = source.splitlines(keepends=True)
    first = next(index for index, line in enumerate(lines) if "T.Kernel(" in line) + 1
    last = next(index for index, line in enumerate(lines) if "return main" in line)
    body = [" " * 16 + "with T.SimtVF(threads=128):\n", *("    " + line for line in lines[first:last])]
    return "".join([*lines[:first], *body, *lines[last:]])


def with_the_weight(source):
    return source.replace("ref = x *", "ref = w * x *")


def with_the_mask_named(source):
    source = source.replace("T.simd.pset(16)", "bf16_mask")
    return source.replace("f32_mask = T.simd.pset(32)", "f32_mask = T.simd.pset(32); bf16_mask = T.simd.pset(16)")


@pytest.mark.parametrize("m", [256, 512])
def test_gemm_relu_passes(submit, m):
    assert submit("gemm_relu.py", params={"m": m}).verdict == "passed"


def test_gemm_relu_leaves_a_tail_unwritten(submit):
    result = submit("gemm_relu.py", params={"m": 300})
    assert result.verdict == "mismatch"
    assert (result.checks[0].rows, result.checks[0].unwritten) == ([(256, 299)], 44 * 7168)


def test_gemm_relu_needs_no_driver(submit):
    sizes = {"m": 256, "n": 448, "k": 256}
    assert submit("gemm_relu.py", params=sizes, kernel="matmul_relu", reference="ref_program").verdict == "passed"


def test_invoke_path_a_and_its_two_bugs(submit):
    result = submit("invoke_ascend_op.py")
    assert result.verdict == "compile_error"
    assert any(each.line == 39 and "VF block" in each.message for each in result.findings)
    assert submit("invoke_ascend_op.py", inside_a_vector_function).verdict == "mismatch"
    assert submit("invoke_ascend_op.py", inside_a_vector_function, with_the_weight).verdict == "passed"


def test_invoke_path_b_lacks_its_extension(submit):
    result = submit("invoke_ascend_op.py", params={"path": "b"})
    assert result.verdict == "runtime_error"
    assert "torch_tl_ascend" in result.summary
    assert "--setup" in said(result)


def test_ascend_gemm_is_right_but_for_its_postponed_annotations(submit):
    assert submit("ascend_gemm.py").verdict == "compile_error"
    result = submit("ascend_gemm.py", ignore=["postponed_annotations"])
    assert (result.verdict, len(result.kernels)) == ("passed", 2)


def test_aclgraph_runs_only_from_its_function(submit):
    result = submit("aclgraph_decode_block.py")
    assert result.verdict == "runtime_error"
    assert "本文件只做静态核对" in said(result)
    assert "--entry main" in said(result)
    assert "from __future__" in submit("aclgraph_decode_block.py", entry="main").summary
    assert submit("aclgraph_decode_block.py", entry="main", ignore=["postponed_annotations"]).verdict == "passed"


def test_prenorm_sketch_from_missing_module_to_missing_output(submit, tmp_path):
    name = "hc_prenorm_sketch.py"
    result = submit(name)
    assert result.verdict == "runtime_error"
    assert "deep_gemm" in result.summary

    (tmp_path / "deep_gemm.py").write_text(DEEP_GEMM)
    assert submit(name).verdict == "unverified"

    driven = {"params": PRENORM, "kernel": "hc_prenorm_sketch_kernel", "output": ["out_mul", "sqrsum"]}
    result = submit(name, **driven)
    assert result.verdict == "compile_error"
    assert "pset" in said(result)

    result = submit(name, with_the_mask_named, **driven)
    assert result.verdict == "mismatch"
    assert "sqrsum" in result.summary
