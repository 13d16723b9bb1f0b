"""What the emulator says about a wrong kernel: the buffer, the index and the user's line."""

import re
import textwrap

import pytest

from tests.support.helpers import KERNELS

SCRIPT = """\
import tilelang
import tilelang.ascend.language as T
import torch

@T.prim_func
def kernel(A: T.Tensor((4, 64), "float32"), B: T.Tensor((4, 64), "float32")):
    with T.Kernel({blocks}) as block:
        row = T.alloc_shared((64,), "float32")
        spare = T.alloc_shared(({spare},), "float32")
{body}

a = torch.randn(4, 64, device="npu")
b = tilelang.compile(kernel, out_idx=[1])(a)
{check}
"""


@pytest.fixture
def run_kernel(run_job):
    """Runs a kernel's body, which is to copy A to B. Its line marked `# here` becomes `ran.here`."""

    def run(body, blocks=4, spare=64, check="torch.testing.assert_close(b, a)"):
        body = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
        source = SCRIPT.format(body=body, blocks=blocks, spare=spare, check=check)
        ran = run_job(source)
        ran.here = line_of(source, "# here") if "# here" in source else None
        return ran

    return run


def line_of(source, text):
    return source[: source.index(text)].count("\n") + 1


def blamed(ran, verdict, code):
    assert ran.verdict == verdict, ran
    finding = ran.finding(code)
    assert (finding.severity, finding.file, finding.line) == ("error", "job.py", ran.here), ran
    return finding.message


def test_rows_that_are_never_written(run_kernel):
    body = """
        T.copy(A[block, :], row)
        T.copy(row, B[block, :])  # here
    """
    ran = run_kernel(body, blocks=2)
    assert "`B`, the last 2 rows (2 to 3) were never written" in blamed(ran, "mismatch", "output_unwritten")


def test_uninitialised_memory_is_traced_through_arithmetic_to_its_buffer(run_kernel):
    body = """
        T.copy(A[block, :], row)
        T.copy(A[block, :40], spare[:40])
        with T.SimtVF(threads=64):
            for i in T.Parallel(64):
                row[i] += 0.5 * spare[i]  # here
        T.copy(row, B[block, :])
    """
    message = blamed(run_kernel(body), "mismatch", "uninitialised_memory")
    assert "`spare` that was never written. It reaches 96 of the elements of `B`, the first at [0, 40]." in message


def test_an_element_outside_an_on_chip_buffer(run_kernel):
    body = """
        T.copy(A[block, :], row)
        with T.SimtVF(threads=64):
            for i in T.Parallel(64):
                spare[i] = row[i + block]  # here
        T.copy(spare, B[block, :])
    """
    assert "Index [64] lies outside `row` of shape [64]" in blamed(run_kernel(body), "mismatch", "out_of_bounds")


def test_a_vector_store_past_its_buffer(run_kernel):
    body = """
        T.copy(A[block, :], row)
        with T.SimdVF():
            T.simd.vsts(spare[8], T.simd.vld(row[0]))  # here
        T.copy(spare, B[block, :])
    """
    assert "Index [71] lies outside `spare`" in blamed(run_kernel(body), "mismatch", "out_of_bounds")


def test_a_vector_load_that_is_not_aligned(run_kernel):
    body = """
        T.copy(A[block, :], row)
        with T.SimdVF():
            T.simd.vsts(spare[0], T.simd.vld(row[1]))  # here
        T.copy(spare, B[block, :])
    """
    assert "index [1] of `row`" in blamed(run_kernel(body), "runtime_error", "misaligned_access")


def test_tiles_that_hang_over_every_edge_are_clipped_and_no_fault(run_job):
    ran = run_job(KERNELS / "gemm_relu.py", {"m": 300, "n": 200, "k": 200})
    assert (ran.verdict, ran.codes) == ("passed", []), ran


def test_on_chip_memory_over_capacity(run_kernel):
    body = """
        T.copy(A[block, :], spare[:64])
        T.copy(spare[:64], B[block, :])
    """
    ran = run_kernel(body, spare=65536)
    ran.here = line_of(SCRIPT, "spare =")
    message = blamed(ran, "compile_error", "over_capacity")
    assert "262144 bytes of UB, and a core has 253952" in message
    assert "`spare` 262144" in message


def test_a_deadlock_says_who_waits_for_what(run_kernel):
    body = """
        T.copy(A[block, :], row)
        with T.PerCoreTask():
            T.copy(row, B[block, :])
            T.ascend_sync_inter_arrive("PIPE_MTE3", block % 2)
            T.ascend_sync_inter_wait("PIPE_MTE3", block % 2)  # here
    """
    ran = run_kernel(body)
    message = blamed(ran, "mismatch", "deadlock")
    assert (
        f"vector core 0 of block 0, vector core 0 of block 2 wait for cross-core flag 0 at line {ran.here}" in message
    )


def test_two_cores_write_one_element(run_kernel):
    body = """
        T.copy(A[block, :], row)
        T.copy(row, B[block // 2, :])  # here
    """
    ran = run_kernel(body)
    message = blamed(ran, "mismatch", "write_race")
    assert f"block 0 (line {ran.here}) and vector core 0 of block 1 both write `B`[0, 0]" in message


def test_two_cores_may_write_the_same_value(run_kernel):
    body = """
        T.copy(A[block % 4, :], row)
        T.copy(row, B[block % 4, :])
    """
    ran = run_kernel(body, blocks=8)
    assert (ran.verdict, ran.codes) == ("passed", []), ran


@pytest.mark.parametrize("barrier", [False, True])
def test_a_result_from_another_core_needs_a_barrier_that_holds_up_its_load(run_kernel, barrier):
    """The scheduler sets its flag for the load before the task's barrier, and not after it."""
    body = f"""
        T.copy(A[0, :], row)
        with T.PerCoreTask():
            T.copy(row, B[block, :])
            if {barrier}:
                T.ascend_sync_inter_arrive("PIPE_MTE3", 0)
                T.ascend_sync_inter_wait("PIPE_MTE3", 0)
        if block > 0:
            T.copy(B[0, :], spare)  # here
            T.copy(spare, B[block, :])
    """
    ran = run_kernel(body, check="torch.testing.assert_close(b, a[0].expand(4, 64))")
    assert (ran.verdict, ran.finding("read_race").line) == ("mismatch", ran.here), ran


def test_an_operation_that_the_emulator_lacks_is_named(run_kernel):
    body = """
        with T.SimdVF():
            T.simd.vsts(row[0], T.simd.vld2(spare[0], "DINTLV_B32", off=8)[0])  # here
        T.copy(row, B[block, :])
    """
    ran = run_kernel(body)
    assert ran.verdict == "unsupported", ran
    assert "T.simd.vld2 with an address register" in ran.finding("unsupported").message
    assert ran.finding("unsupported").line == ran.here


def test_a_finding_stands_though_the_script_swallows_the_exception(run_job):
    source = (KERNELS / "gemm_relu.py").read_text().replace("    main()", "    with suppress(Exception): main()")
    source = "from contextlib import suppress\n" + source.replace("= T.max(half[i, j]", "= T.max(half[i + 1, j]")
    ran = run_job(source + "assert torch.ones(1).item() == 1\n")
    assert (ran.verdict, ran.finding("out_of_bounds").severity) == ("mismatch", "error"), ran


def test_a_mismatch_within_one_rounding_step_says_so(run_kernel):
    body = """
        T.copy(A[block, :], row)
        T.copy(row, B[block, :])
    """
    ran = run_kernel(body, check="torch.testing.assert_close(b, torch.nextafter(a, 2 * a), rtol=0, atol=0)")
    assert ran.verdict == "mismatch"
    assert any("within one rounding step of float32" in finding.message for finding in ran.findings), ran


def test_an_atomic_mode_that_outlives_its_kernel_gets_a_warning(run_kernel):
    body = """
        T.copy(A[block, :], row)
        T.copy(row, B[block, :])
        T.set_atomic("add", "float32")  # here
        T.copy(row, B[block, :])
    """
    ran = run_kernel(body, check="torch.testing.assert_close(b, 2 * a)")
    assert (ran.verdict, ran.finding("atomic_left_on").line) == ("passed", ran.here), ran


def test_a_kernel_for_the_950_is_pointed_to_its_language(run_job):
    ran = run_job((KERNELS / "rmsnorm.py").read_text().replace("tilelang.ascend.language", "tilelang.language"))
    assert ran.verdict == "compile_error", ran
    assert "use `from tilelang.ascend import language as T`" in ran.summary


def test_bytes_of_a_written_float_that_look_like_poison_are_only_wrong(run_kernel):
    check = "a.view(torch.uint8)[0, 0] = 0\ntorch.testing.assert_close(b.view(torch.uint8), a.view(torch.uint8))"
    body = "T.copy(A[block, :], row)\nrow[0] = T.reinterpret(T.int32(0x3F8000A5), 'float32')\nT.copy(row, B[block, :])"
    ran = run_kernel(body, check=check)
    assert (ran.verdict, ran.checks[0].unwritten) == ("mismatch", 0), ran


def test_a_timeout_says_how_far_the_launch_got_and_what_would_shorten_it(run_job):
    source = """
        import tilelang, torch
        import tilelang.language as T
        ROWS, WIDTH, UNUSED = 4096, 8, 5000

        @T.prim_func
        def crawl(A: T.Tensor((ROWS, WIDTH), "int32")):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                for i, j, k in T.grid(ROWS, ROWS, ROWS):
                    A[i, vid] = A[i, vid] * 3 + j + k

        tilelang.compile(crawl)(torch.zeros(ROWS, WIDTH).int().npu())
    """
    ran = run_job(source, timeout=8)
    assert ran.verdict == "timeout", ran
    assert re.search(r"`crawl` was about \d+% emulated after \d s. A smaller ROWS \(now 4,096\) or WIDTH", ran.summary)


@pytest.mark.parametrize(("instruction", "dtype"), [("vexp(v)", "int32"), ("vmuls(v, 2)", "int8")])
def test_a_vector_instruction_on_a_type_that_it_lacks(run_kernel, instruction, dtype):
    body = f"""
        whole = T.alloc_shared((256,), "{dtype}")
        with T.SimdVF():
            v = T.simd.vld(whole[0])
            T.simd.vsts(whole[0], T.simd.{instruction})  # here
    """
    assert f"for {dtype}. It takes float16" in blamed(run_kernel(body), "compile_error", "invalid_kernel")
