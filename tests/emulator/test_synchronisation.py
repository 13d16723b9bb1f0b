"""Hazards between a core's pipes, misused flags and locks, and races between cores."""

import textwrap

import pytest

from tests.runner.scripts import line_of

A2 = """\
import tilelang
import tilelang.language as T
import torch

BLOCKS, AUTO_SYNC = 1, False

@T.prim_func
def kernel(A: T.Tensor((16, 16), "float16"), W: T.Tensor((16, 16), "float32"), B: T.Tensor((2, 16), "float16")):
    with T.Kernel(BLOCKS, is_npu=True) as (cid, vid):
        x, y = T.alloc_ub((16,), "float16"), T.alloc_ub((16,), "float16")
        w = T.alloc_ub((8, 16), "float32")
        a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
        left, right = T.alloc_L0A((16, 16), "float16"), T.alloc_L0B((16, 16), "float16")
        with T.Scope("C"):
{cube}
        with T.Scope("V"):
{body}
            T.barrier_all()
            T.copy(A[0, :], x)
            T.barrier_all()
            T.copy(x, B[vid, :])

a = torch.randn(16, 16).half().npu()
compiled = tilelang.compile(kernel, [2], [1], pass_configs={{"tl.ascend_auto_sync": AUTO_SYNC}})
torch.testing.assert_close(compiled(a), a[0].expand(2, 16))
"""
ASCEND_950 = """\
import tilelang
import tilelang.ascend.language as T
import torch

BLOCKS = 1

@T.prim_func
def kernel(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32")):
    with T.Kernel(BLOCKS) as block:
        x = T.alloc_shared((64,), "float32")
        if block == 0:
            T.copy(A, x)
{body}
            T.copy(x, B)

a = torch.randn(64).npu()
torch.testing.assert_close(tilelang.compile(kernel, [1], pass_configs={{"tl.enable_auto_schedule": False}})(a), a)
"""


def fill(template, body, cube="T.barrier_all()"):
    def block(statements):
        return textwrap.indent(statements.replace("; ", "\n"), " " * 12)

    return template.format(body=block(body), cube=block(cube))


def flag(source, target, event=0):
    return f"T.set_flag('{source}', '{target}', {event}); T.wait_flag('{source}', '{target}', {event})"


def assert_found(ran, source, expected):
    """`expected` is a severity, a code and some words, for a finding at the line marked `# here`; or nothing."""
    if not expected:
        assert (ran.verdict, ran.codes) == ("passed", []), ran
        return
    severity, code, words = expected.split(" ", 2)
    finding = ran.finding(code)
    assert (finding.severity, finding.line) == (severity, line_of("# here", source)), ran
    assert words in finding.message
    assert ran.verdict == ("mismatch" if severity == "error" else "passed")


LOAD, USE = "T.copy(A[0, :], x)", "T.tile.abs(y, x)"
STORE, FETCH = "T.copy(A, a); T.gemm_v0(a, a, c, init=True); T.copy(c, W)", "T.copy(W[vid * 8, 0], w)"
OPERANDS = "T.copy(A, a); T.barrier_all(); T.copy(a, left); T.copy(a, right); T.barrier_all()"
ON_VECTOR_CORES = {
    f"{LOAD}; {USE}  # here": 'error pipe_hazard before MTE2 has written it at line 17. Put `T.set_flag("mte2", "v"',
    f"{LOAD}; {flag('mte2', 'v')}; {USE}": "",
    f"{LOAD}; {flag('mte2', 'mte3')}; {flag('mte3', 'v')}; {USE}": "",
    f"{LOAD}; {flag('mte2', 's')}; {USE}": "",
    f"{LOAD}; {flag('v', 'mte2')}; {USE}  # here": "error pipe_hazard V may read `x`",
    f"T.set_flag('mte2', 'v', 0); {LOAD}; T.wait_flag('mte2', 'v', 0); {USE}  # here": "error pipe_hazard V may read",
    f"{LOAD}; T.pipe_barrier('v'); {USE}  # here": "error pipe_hazard V may read `x`",
    f"{LOAD}; for i in T.Parallel(16):;     y[i] = x[i]  # here": "error pipe_hazard V may read `x`",
    f"{LOAD}; y[0] = x[0]; {USE}": "",
    f"{LOAD}; T.tile.add(y, y, x[0])": "",
    f"{USE}; {LOAD}  # here": "warning pipe_hazard MTE2 may overwrite `x` at line 18 before V has read it",
    "T.copy(x, B[vid, :]); T.tile.fill(x, 0)  # here": "error pipe_hazard On the timeline, the write does come first",
    f"{LOAD}; {LOAD}  # here": 'warning pipe_hazard `T.pipe_barrier("mte2")`',
    "T.copy(A[0, :], x); T.copy(A[1, :], y)": "",
    "T.tile.fill(w[0, :], 0); T.copy(W[0, :], w[1, :])": "",
    "T.wait_flag('v', 'mte2', 1)  # here": "error deadlock waits for flag 1 from V to MTE2",
    "T.wait_flag('v', 's', 1)  # here; T.set_flag('v', 's', 1)": "error deadlock No set can meet",
    f"T.wait_flag('v', 'mte2', 1)  # here; {flag('mte2', 'v')}; T.set_flag('v', 'mte2', 1)": "error deadlock holds up",
    "T.wait_flag('v', 'mte2', 1); T.set_flag('v', 'mte2', 1)": "",
    "T.set_flag('v', 'mte2', 1)  # here": "error flag_left_set flag 1 from V to MTE2 still set",
    "T.set_flag('v', 'mte2', 1); T.set_flag('v', 'mte2', 1)  # here": "error flag_set_twice is set again",
    "T.set_flag('v', 'mte2', 8)  # here; T.wait_flag('v', 'mte2', 8)": "warning flag_out_of_range 0 to 7",
    "T.set_cross_flag('V', 16, 1)  # here; T.wait_cross_flag(16)": "warning flag_out_of_range takes 16 for 0",
    "for _ in T.serial(16):;     T.set_cross_flag('V', 2, 1)  # here": "error flag_set_twice more than 15 times",
}
WITH_THE_CUBE = {
    (f"{STORE}; T.set_cross_flag('FIX', 0)", f"T.wait_cross_flag(0); {FETCH}"): "",
    (f"{STORE}; T.set_cross_flag('M', 0)", f"T.wait_cross_flag(0); {FETCH}  # here"): (
        "error flag_on_wrong_pipe is set on FIX"
    ),
    (
        f"{STORE}; T.set_cross_flag('FIX', 0); T.gemm_v0(a, a, c); T.barrier_all(); T.copy(c, W)  # here",
        f"T.wait_cross_flag(0); {FETCH}",
    ): "error read_race hand it back",
    (f"{OPERANDS}; T.mma(left, right, c, init=True); T.copy(c, W)  # here", USE): "error pipe_hazard FIX may read `c`",
    (
        f"{OPERANDS}; T.mma(left, right, c, init=True); T.mma(left, right, c)  # here",
        USE,
    ): "error pipe_hazard M may read",
    ("T.copy(A, a); T.copy(a, left)  # here", USE): "error pipe_hazard MTE1 may read `a`",
}
GET, RELEASE = "T.ascend_get_buf('PIPE_{}', 0)".format, "T.ascend_rls_buf('PIPE_{}', 0)".format
ORDERED = "T.ascend_set_flag('MTE2_MTE3', 0); T.ascend_wait_flag('MTE2_MTE3', 0)"
ON_THE_950 = {
    ORDERED: "",
    f"{GET('MTE2')}; {RELEASE('MTE2')}; {GET('MTE3')}; {RELEASE('MTE3')}": "",
    "with T.SimtVF(threads=64):;     for i in T.Parallel(64):;         x[i] = T.max(x[i], -99.0)  # here": (
        'error pipe_hazard `T.ascend_set_flag("MTE2_V", id)`'
    ),
    "T.ascend_wait_flag('MTE2_MTE3', 5)  # here": "error deadlock waits for flag 5",
    f"{ORDERED}; {GET('V')}  # here": "error lock_misused V still holds lock 0",
    f"{ORDERED}; {GET('V')}; {RELEASE('MTE2')}  # here": "error lock_misused which it does not hold",
}


@pytest.mark.parametrize(("body", "expected"), ON_VECTOR_CORES.items())
def test_an_a2s_vector_cores(run_job, body, expected):
    source = fill(A2, body)
    assert_found(run_job(source), source, expected)


@pytest.mark.parametrize(("programs", "expected"), WITH_THE_CUBE.items())
def test_an_a2s_cube(run_job, programs, expected):
    source = fill(A2, programs[1], programs[0])
    assert_found(run_job(source), source, expected)


@pytest.mark.parametrize(("body", "expected"), ON_THE_950.items())
def test_a_950_with_its_scheduler_off(run_job, body, expected):
    source = fill(ASCEND_950, body)
    assert_found(run_job(source), source, expected)


@pytest.mark.parametrize(
    ("automatic", "verdict", "claim"), [(False, "mismatch", "checked"), (True, "passed", "automatic")]
)
def test_the_compilers_flags_are_trusted_and_the_result_says_so(run_job, automatic, verdict, claim):
    ran = run_job(fill(A2, f"{LOAD}; {USE}"), {"AUTO_SYNC": automatic})
    assert (ran.verdict, ran.kernels[0].synchronisation) == (verdict, claim), ran


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        ("T.set_cross_flag('FIX', 0)", ""),
        ("T.barrier_all(); T.set_cross_flag('M', 0)", ""),
        ("T.set_cross_flag('M', 0)", "warning flag_on_wrong_pipe is set on FIX"),
    ],
)
def test_the_compilers_flags_do_not_mend_a_cross_core_flag(run_job, signal, expected):
    source = fill(A2, f"T.wait_cross_flag(0); {FETCH}  # here; {LOAD}; {USE}", f"{STORE}; {signal}")
    assert_found(run_job(source, {"AUTO_SYNC": True}), source, expected)


@pytest.mark.parametrize("block", [0, 2, 4])
def test_a_hazard_that_only_one_block_has(run_job, block):
    ran = run_job(fill(A2, f"{LOAD}; if cid != {block}:;     T.barrier_all(); {USE}"), {"BLOCKS": 5})
    assert (ran.verdict, ran.codes) == ("mismatch", ["pipe_hazard"]), ran


def test_a_hazard_with_an_access_far_back(run_job):
    loads = "rows = T.alloc_ub((200, 16), 'float16'); for row in T.serial(200):;     T.copy(A[0, :], rows[row, :])"
    source = fill(A2, f"{loads}; T.tile.abs(y, rows[0, :])  # here")
    assert_found(run_job(source), source, "error pipe_hazard V may read `rows`")


@pytest.mark.parametrize(("options", "verdict"), [({"strict": True}, "unverified"), ({}, "passed")])
def test_a_warning_shows_in_the_summary_and_counts_under_strict(run_job, options, verdict):
    ran = run_job(fill(A2, f"{USE}; {LOAD}"), **options)
    assert (ran.verdict, "the warning pipe_hazard" in ran.summary) == (verdict, True), ran


def test_an_ignored_hazard_is_a_note(run_job):
    ran = run_job(fill(A2, f"{LOAD}; {USE}"), ignore=["pipe_hazard"], strict=True)
    assert (ran.verdict, ran.finding("pipe_hazard").severity) == ("passed", "note"), ran


def test_a_write_after_another_cores_unordered_read(run_job):
    body = "T.copy(A[vid + 2, :], x); T.barrier_all(); T.copy(x, A[vid + 1, :])  # here"
    source = fill(A2, body)
    assert_found(run_job(source), source, "error read_race overwrites `A`[2, 0], which vector core 0 of block 0")


@pytest.mark.parametrize(("blocks", "expected"), [(24, ""), (25, "error deadlock the chip runs 24 at once")])
def test_a_barrier_needs_every_block_on_a_core(run_job, blocks, expected):
    source = fill(A2, "T.sync_all()  # here")
    assert_found(run_job(source, {"BLOCKS": blocks}), source, expected)


def test_the_runtime_limits_the_blocks_of_a_launch(run_job):
    ran = run_job(fill(A2, USE), {"BLOCKS": 65536})
    assert (ran.verdict, "at most 65,535" in ran.finding("too_many_blocks").message) == ("runtime_error", True), ran
