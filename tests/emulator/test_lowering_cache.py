"""A lowered kernel is kept for its user, until anything that went into it changes."""

import pytest

SCRIPT = """
import tilelang
import tilelang.ascend.language as T
import torch

SIZE, FIRST, FAST_MATH = 64, 0, False
VERSION = "0.1.16"
tilelang.__version__ = VERSION

@T.prim_func
def kernel(A: T.Tensor((128,), "float32"), B: T.Tensor((SIZE,), "float32")):
    with T.Kernel(1):
        values = T.alloc_shared((SIZE,), "float32")
        T.copy(A[FIRST], values)
        T.copy(values, B)

a = torch.randn(128, device="npu")
compiled = tilelang.compile(kernel, out_idx=[1], pass_configs={"tl.enable_fast_math": FAST_MATH})
torch.testing.assert_close(compiled(a), a[FIRST : FIRST + SIZE])
"""
USER = "lowering"


@pytest.fixture(scope="module")
def first(run_job):
    return run_job(SCRIPT, user=USER)


def was_cached(ran):
    assert ran.verdict == "passed", ran
    return ran.kernels[0].compile.cached


def test_a_repeated_kernel_is_not_lowered_again_and_reports_the_same(run_job, first):
    again = run_job("# Another file, with the same kernel.\n" + SCRIPT, user=USER)
    assert (was_cached(first), was_cached(again)) == (False, True)
    assert again.files[again.kernels[0].source] == first.files[first.kernels[0].source] != b""
    assert again.kernels[0].memory == first.kernels[0].memory != {}


@pytest.mark.usefixtures("first")
@pytest.mark.parametrize(
    "change",
    [{"SIZE": 32}, {"FIRST": 8}, {"FAST_MATH": True}, {"VERSION": "0.1.16+other"}],
    ids=["shape", "body", "pass settings", "toolchain"],
)
def test_each_change_misses(run_job, change):
    assert not was_cached(run_job(SCRIPT, change, user=USER))


@pytest.mark.usefixtures("first")
def test_another_user_misses(run_job):
    assert not was_cached(run_job(SCRIPT, user="another lowering"))


def test_a_cached_kernel_that_has_moved_is_blamed_at_its_new_line(run_job):
    wrong = SCRIPT.replace("T.copy(values, B)", "B[0] = values[T.cast(A[0] * 0, 'int32') + 64]")
    here, moved = (run_job(margin + wrong, user=USER) for margin in ("", "pass\npass"))
    assert moved.kernels[0].compile.cached
    assert moved.finding("out_of_bounds").line == here.finding("out_of_bounds").line + 2
