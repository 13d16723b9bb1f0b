"""The hooks on the real A2/A3 TileLang, and on the older torch that comes with it. CANN and the card are stand-ins."""

import os
import re
import textwrap

import pytest

from npuq_worker.sandbox import ProcessSandbox, SandboxSpec
from tests.emulator.a2.statements import LOWERED, PARALLEL_LOOPS_REFUSED, REFUSED_BY_THE_ADAPTER, parallel, script
from tests.runner.scripts import line_of
from tests.support.ascend_fixtures import STANDINS, AscendHost, WarmHost
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import run_in

PYTHON = os.environ.get("NPUQ_TEST_ADAPTER_PYTHON")
pytestmark = [
    pytest.mark.adapter,
    pytest.mark.skipif(not PYTHON, reason="NPUQ_TEST_ADAPTER_PYTHON names no Python with tilelang-ascend"),
    pytest.mark.timeout(1200),
]

GEMM = """\
from __future__ import annotations

import tilelang
import tilelang.language as T
import torch
from cython_wrapper import CythonKernelWrapper

tilelang.cache.clear_cache()
CythonKernelWrapper.arithmetic = lambda a, b, c: c.copy_(a.float() @ b.float())


@tilelang.jit(out_idx=[-1], pass_configs={})
def gemm(m, k, tile=32):
    blocks = m // 32

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, 32), "float16"), C: T.Tensor((m, 32), "float16")):
        with T.Kernel(blocks, is_npu=True) as (cid, _):
            a = T.alloc_L1((32, tile), "float16")
            b = T.alloc_L1((tile, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            with T.Scope("C"):
                for step in T.serial(k // tile):
                    T.copy(A[cid * 32, step * tile], a)
                    T.copy(B[step * tile, 0], b)
                    T.barrier_all()
                    T.gemm_v0(a, b, c, init=step == 0)
                    T.barrier_all()
                T.copy(c, C[cid * 32, 0])

    return main


a, b = torch.randn(64, 96).half().npu(), torch.randn(96, 32).half().npu()
c = gemm(64, 96)(a, b)
torch.testing.assert_close(c, (a.float() @ b.float()).half())
"""
AS_WRITTEN = {"ignore": ["postponed_annotations"]}


@pytest.fixture(scope="module")
def _host(tmp_path_factory):
    # npu-smi does not tell which A3 it is.
    host = WarmHost(AscendHost(tmp_path_factory.mktemp("a3"), PYTHON, PYTHONPATH=STANDINS / "adapter"), "Ascend910")
    yield host
    host.close()


@pytest.fixture
def a3(_host):
    _host.reset()
    return _host


def test_the_device_run_compiles_nothing_although_the_script_clears_the_cache(a3):
    a3.script(compiler_warning="unused variable 'vid'")
    rehearsed = a3.rehearse(GEMM, user="first")
    assert (rehearsed.verdict, len(a3.journal("compile"))) == (None, 1), rehearsed
    ran = a3.run(GEMM, user="first", **AS_WRITTEN)
    assert (ran.verdict, len(a3.journal("compile"))) == ("passed", 1), ran
    assert ran.finding("postponed_annotations").severity == "note"
    assert ran.ran_on.versions["tilelang-ascend"].startswith("0.1.4")
    for job in (rehearsed, ran):
        (kernel,) = job.kernels
        assert (kernel.shapes, kernel.launches) == ([[64, 96], [96, 32], [64, 32]], 1)
        assert "warning: unused variable 'vid'" in kernel.compile.log
        assert b"gemm_v0" in job.files[kernel.source]
        assert {name: use.used for name, use in kernel.memory.items() if use.used} == {"l1": 4096, "l0c": 4096}
    (kernel,) = ran.kernels
    assert kernel.latency.median_us == 50
    assert kernel.throughput.tflops == pytest.approx(2 * 64 * 32 * 96 / 50e6, rel=1e-3)
    assert kernel.throughput.gb_per_s == pytest.approx(2 * (64 * 96 + 96 * 32 + 64 * 32) / 50e3, rel=1e-3)
    assert kernel.throughput.peak_tflops == 363.7


@pytest.mark.parametrize(
    ("old", "new"),
    [("step == 0", "step == 1"), ("pass_configs={}", "pass_configs={'tl.ascend_auto_sync': True}")],
    ids=["kernel", "pass setting"],
)
def test_a_change_misses_the_cache(a3, old, new):
    a3.rehearse(GEMM)
    cached = [a3.rehearse(source).kernels[0].compile.cached for source in (GEMM, GEMM.replace(old, new))]
    assert cached == [True, False]


def test_outputs_are_poisoned(a3):
    job = a3.run(
        GEMM.replace("c.copy_(a.float() @ b.float())", "c[:32].copy_(a[:32].float() @ b.float())"), **AS_WRITTEN
    )
    assert job.verdict == "mismatch", job
    assert "left 1,024 of the 2,048" in job.finding("output_unwritten").message


@pytest.mark.parametrize(
    ("scenario", "code", "words"),
    [
        ({"compiler_error": "no member named 'Mmad'"}, "compiler_error", "main.cpp:12:5: error: no member named"),
        ({"compiler_crash": True}, "compiler_crash", "bisheng crashed (Segmentation fault)"),
    ],
)
def test_the_compilers_failure_is_final(a3, scenario, code, words):
    a3.script(**scenario)
    job = a3.rehearse(GEMM, user="unlucky")
    assert job.verdict == "compile_error", job
    assert words in job.finding(code).message
    assert job.finding(code).line == line_of("c = gemm(", GEMM)


def test_a_tracing_error_is_at_its_own_line(a3):
    job = a3.rehearse(GEMM.replace("T.gemm_v0(", "T.gemm_v9("))
    assert job.verdict == "compile_error", job
    assert "gemm_v9" in job.finding("tracing_error").message
    assert job.finding("tracing_error").line == line_of("T.gemm_v0(", GEMM)


def test_a_kernel_over_capacity_is_refused(a3):
    job = a3.rehearse(GEMM.replace("gemm(64, 96)", "gemm(64, 8192, 8192)"))
    assert job.verdict == "compile_error", job
    assert "needs 1048576 bytes of L1" in job.finding("over_capacity").message


def test_a_host_without_a_compiler_does_not_blame_the_kernel(a3):
    source = GEMM.replace("tilelang.cache.clear_cache()", "import os; os.environ['PATH'] = '/usr/bin'")
    assert a3.rehearse(source, user="unlucky").verdict is None
    assert a3.run(source, user="unlucky").finding("missing_compiler")


@pytest.mark.parametrize("name", ["a2_gemm.py", "a2_batched_gemm.py", "a2_rmsnorm_graph.py"])
def test_the_examples_compile(a3, pytestconfig, name):
    job = a3.rehearse(pytestconfig.rootpath / "kernels" / name, compile_only=True)
    assert job.verdict == "compiled", job
    assert "stopped_early" not in job.codes, job
    assert all(kernel.memory for kernel in job.kernels)


@pytest.mark.parametrize("case", REFUSED_BY_THE_ADAPTER, ids=str)
def test_it_refuses_what_the_emulator_says_it_does(a3, case):
    job = a3.rehearse(script(*case), compile_only=True)
    assert job.verdict == "compile_error", job


@pytest.mark.parametrize("case", LOWERED, ids=str)
def test_it_lowers_what_the_emulator_accepts_with_the_same_hidden_buffer(a3, run_job, case):
    job = a3.rehearse(script(*case), compile_only=True)
    assert job.verdict == "compiled", job
    if case[2] == "ascendc":
        source = job.files[job.kernels[0].source].decode()
        sizes = re.findall(r"auto tmp_ub = ascend_ub.GetWithOffset<uint8_t>\((\d+)", source)
        tiles = {name for name in "xyzr" if re.search(rf"\b{name}\b", case[0])}
        itemsize = 4 if case[1] == "float32" else 2
        declared = 2048 + sum(32 if name == "r" else 512 * itemsize for name in tiles)
        assert run_job(script(*case)).kernels[0].memory["ub"].used == declared + sum(map(int, sizes))


@pytest.fixture(scope="module")
def gated(warm_sandbox, tmp_path_factory):
    """Runs a job on the emulator, with the real compiler as its gate."""
    with ProcessSandbox(SandboxSpec("npu"), python=PYTHON, cache=tmp_path_factory.mktemp("gate")) as compiler:
        yield lambda source, **settings: run_in(warm_sandbox, source, compiler=compiler, **settings)


def test_an_emulated_kernel_gets_its_ascend_c_and_its_memory_plan(gated, run_job):
    job, imitated = gated(KERNELS / "a2_gemm.py"), run_job(KERNELS / "a2_gemm.py")
    (kernel,) = job.kernels
    assert (job.verdict, kernel.compile.reached, imitated.kernels[0].compile.reached) == ("passed", "lowered", "traced")
    assert "0.1.4" in kernel.compile.compiler
    assert b"gemm_v0" in job.files[kernel.source]
    assert kernel.memory["l1"].used == imitated.kernels[0].memory["l1"].used


@pytest.mark.parametrize("is_suite", [False, True])
def test_the_gate_goes_on_past_a_launch_and_checks_the_compilers_flags(gated, is_suite):
    head, tail = script("T.tile.abs(x, y)").split("a = torch.rand")
    twice = f"def test_twice():\n    for _ in range(2):\n{textwrap.indent('a = torch.rand' + tail, ' ' * 8)}"
    job = gated(head + twice + "test_twice()" * (not is_suite), path="test_job.py", pytest=is_suite)
    assert (job.verdict, job.codes) == ("passed", []), job
    assert {(each.compile.reached, each.synchronisation) for each in job.kernels} == {("lowered", "checked")}


@pytest.mark.parametrize("statement", PARALLEL_LOOPS_REFUSED)
def test_it_refuses_the_loops_that_the_emulator_says_it_does(gated, statement):
    job = gated(script(parallel(statement)))
    assert (job.verdict, job.kernels[0].compile.reached) == ("compile_error", "traced"), job


def test_the_real_compiler_wins_where_it_lacks_an_argument(gated, run_job):
    source = script("T.tile.sin(x, y, tmp=f)")
    assert (run_job(source).verdict, gated(source).verdict) == ("passed", "compile_error")


def test_a_flag_that_automatic_synchronisation_leaves_out(gated, run_job):
    """That pass remembers one access to a buffer, so after this read the store does not wait for the load."""
    source = script("T.tile.abs(x, kept)")
    job = gated(source)
    assert (run_job(source).verdict, job.verdict) == ("passed", "mismatch"), job
    assert b"MTE2_MTE3" not in job.files[job.kernels[0].source]
    assert "TL_ASCEND_AUTO_SYNC placed no flag there" in job.finding("pipe_hazard").message
