"""The loops that the A2/A3 compiler rewrites: `T.Parallel`, and `T.Pipelined` over cube and vector work."""

import pytest

from tests.emulator.a2.statements import PARALLEL_LOOPS_REFUSED, parallel, script
from tests.runner.scripts import line_of

PIPELINE = """\
import tilelang
import tilelang.language as T
import torch

STEPS, STAGES, THROUGH = 4, 2, "a copy"
AUTOMATIC = dict.fromkeys(["tl.ascend_auto_sync", "tl.ascend_auto_cv_combine", "tl.ascend_auto_cross_core_sync"], True)

@T.prim_func
def kernel(A: T.Tensor((STEPS, 16, 16), "float16"), workspace: T.Tensor((16, 16), "float32"), B: T.Tensor((16, 16), "float32")):
    with T.Kernel(1, threads=2, is_npu=True) as cid:
        a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
        part, total = T.alloc_ub((16, 16), "float32"), T.alloc_ub((16, 16), "float32")
        T.tile.fill(total, 0)
        for step in T.Pipelined(STEPS, num_stages=STAGES):
            T.copy(A[step, :, :], a)
            T.gemm_v0(a, a, c, init=True)
            if THROUGH == "workspace":
                T.copy(c, workspace)
                T.copy(workspace, part)
            else:
                T.copy(c, part)
            T.tile.add(total, total, part)
        T.copy(total, B)

a = torch.randn(STEPS, 16, 16).half().npu()
b = tilelang.compile(kernel, [2], [1], pass_configs=AUTOMATIC)(a)
torch.testing.assert_close(b, (a.float() @ a.float()).sum(0), rtol=1e-3, atol=1e-3)
"""  # noqa: E501


@pytest.mark.parametrize(
    ("through", "steps", "stages"), [("workspace", 2, 2), ("workspace", 3, 3), ("a copy", 4, 2), ("a copy", 5, 1)]
)
def test_each_stage_has_its_own_slot(run_job, through, steps, stages):
    ran = run_job(PIPELINE, {"STEPS": steps, "STAGES": stages, "THROUGH": through})
    assert (ran.verdict, ran.codes) == ("passed", []), ran


def test_an_accumulator_that_two_parts_use_gets_no_slots(run_job):
    again = "T.tile.add(total, total, part)\n            T.gemm_v0(a, a, c, init=True)\n"
    ran = run_job(PIPELINE.replace("T.tile.add(total, total, part)\n", again), {"THROUGH": "workspace", "STEPS": 2})
    assert (ran.verdict, ran.kernels[0].memory["l0c"].used) == ("passed", 16 * 16 * 4), ran


@pytest.mark.parametrize(("steps", "stages", "dropped"), [(5, 2, 1), (8, 3, 2)])
def test_iterations_past_the_last_whole_round_are_dropped(run_job, steps, stages, dropped):
    ran = run_job(PIPELINE, {"STEPS": steps, "STAGES": stages})
    fault = ran.finding("known_fault")
    assert (ran.verdict, fault.line) == ("mismatch", line_of("T.Pipelined", PIPELINE)), ran
    assert f"drops the last {dropped} of its {steps} iterations" in fault.message


@pytest.mark.parametrize(("statement", "words"), PARALLEL_LOOPS_REFUSED.items())
def test_a_parallel_loop_that_does_not_build(run_job, statement, words):
    source = script(parallel(statement))
    ran = run_job(source)
    finding = ran.finding("invalid_kernel")
    assert (ran.verdict, finding.line) == ("compile_error", line_of(statement, source)), ran
    assert words in finding.message


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("x[j, k] = y[j, 63 - k] + z[j, k]", "takes consecutive elements of `y`"),
        ("x[j, k] = y[j, k // 2] + z[j, k]", "takes consecutive elements of `y`"),
        ("x[j, k] = y[7 - j, k] + z[j, k]", "takes the rows of `y` to be 64 elements apart"),
    ],
)
def test_a_parallel_loop_that_builds_into_something_else(run_job, statement, words):
    ran = run_job(script(parallel(statement)))
    assert (ran.verdict, words in ran.finding("known_fault").message) == ("mismatch", True), ran


@pytest.mark.parametrize(
    "statement",
    [
        "x[j, k] = T.exp(y[j, k]) * z[j, k] + 1.0",
        "x[j, k] = T.max(y[j, k], 0)",
        "x[j, k] = y[j, k] / r[j]",
        "x[j, k] = T.if_then_else(k < j, y[j, 63 - k], 0.0)",
    ],
)
def test_a_parallel_loop_that_is_right(run_job, statement):
    ran = run_job(script(parallel(statement)))
    assert (ran.verdict, ran.codes) == ("passed", []), ran
