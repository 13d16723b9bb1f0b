"""Work counts, timelines and autotuners, as whole jobs on the emulator."""

import json
from itertools import pairwise

import pytest

from tests.support.helpers import KERNELS

GEMM = KERNELS / "gemm_relu.py"
ADDITION = """
import tilelang, torch
import tilelang.language as T

OVERLAP = True

@T.prim_func
def add(A: T.Tensor((32, 4096), "float"), B: T.Tensor((32, 4096), "float")):
    with T.Kernel(1, is_npu=True) as (cid, vid):
        x, y = T.alloc_ub((2, 4096), "float"), T.alloc_ub((2, 4096), "float")
        with T.Scope("V"):
            T.set_flag("mte3", "mte2", 0)
            T.set_flag("mte3", "mte2", 1)
            for i in T.serial(16):
                T.wait_flag("mte3", "mte2", i % 2)
                T.copy(A[vid * 16 + i, :], x[i % 2, :])
                T.set_flag("mte2", "v", 0)
                T.wait_flag("mte2", "v", 0)
                T.tile.add(y[i % 2, :], x[i % 2, :], 1.0)
                T.set_flag("v", "mte3", 0)
                T.wait_flag("v", "mte3", 0)
                T.copy(y[i % 2, :], B[vid * 16 + i, :])
                T.set_flag("mte3", "mte2", i % 2)
                if not OVERLAP:
                    T.barrier_all()
            T.wait_flag("mte3", "mte2", 0)
            T.wait_flag("mte3", "mte2", 1)

a = torch.randn(32, 4096).npu()
torch.testing.assert_close(tilelang.compile(add, out_idx=[1])(a), a + 1)
"""


def line_of(source, text):
    return source.lstrip("\n").partition(text)[0].count("\n") + 1


@pytest.mark.parametrize("compile_only", [False, True])
def test_the_counts_of_a_gemm_with_tails(run_job, compile_only):
    ran = run_job(GEMM, {"m": 300, "n": 512, "k": 1000}, compile_only=compile_only, soc="Ascend950PR_950z")
    [kernel] = ran.kernels
    work = kernel.work
    assert (work.blocks, work.cores, work.waves, work.last_wave_fill) == (4, 4, 1, 1)
    assert (work.flops, work.padding) == (2 * 512 * 512 * 1024, round(1 - 300 * 1000 / (512 * 1024), 4))
    assert (work.global_read_bytes, work.global_write_bytes) == (2 * 2 * 1000 * (300 + 512), 4 * 300 * 512)
    assert {(each.name, each.memory, each.bytes, each.versions) for each in work.buffers} >= {
        ("a_tile", "l1", 256 * 128 * 2, 2),
        ("product", "l0c", 256 * 256 * 4, 1),
        ("(a product's operand)", "l0a", 256 * 64 * 2, 2),
    }
    assert kernel.arguments.items() >= {"block_m": 256, "block_n": 256, "block_k": 128}.items()
    assert kernel.estimate is None


def test_an_a2_block_loads_for_its_cube_once(run_job):
    [kernel] = run_job(KERNELS / "a2_gemm.py", {"m": 300, "n": 256, "k": 200}, soc="Ascend910B3").kernels
    down, across = -(-300 // kernel.arguments["block_m"]), -(-256 // kernel.arguments["block_n"])
    assert (kernel.work.blocks, kernel.work.cores) == (down * across, 20)
    assert kernel.work.global_read_bytes == 2 * 200 * (300 * across + 256 * down)
    assert kernel.work.flops * (1 - kernel.work.padding) == pytest.approx(2 * 300 * 256 * 200, rel=1e-3)


def test_a_timeline_has_tilelangs_cycles_and_the_source_lines(run_job):
    ran = run_job(GEMM, profile=True)
    [kernel] = ran.kernels
    estimate, bars = kernel.estimate, json.loads(ran.files["gemm_relu.timeline.json"])["traceEvents"]
    assert (kernel.latency, kernel.throughput, kernel.pipes) == (None, None, {})
    assert 0 < estimate.bound_us <= estimate.low_us < estimate.high_us
    assert estimate.bottleneck == max(estimate.pipes, key=estimate.pipes.get) == "vector V"
    # The costs are an internal of TileLang. Our own for this block would be a thirtieth of that.
    epilogues = [bar for bar in bars if bar["name"].startswith("vector block")]
    assert [round(bar["dur"] * 1650, -2) for bar in epilogues] == [15800, 15800]
    assert epilogues[0]["args"] == {
        "file": "gemm_relu.py",
        "line": line_of(GEMM.read_text(), "with T.SimtVF"),
        "source": "        with T.SimtVF(threads=128):",
    }
    for lane in {bar["tid"] for bar in bars}:
        drawn = [bar for bar in bars if bar["tid"] == lane and bar["ph"] == "X"]
        assert all(round(one["ts"] + one["dur"], 3) <= other["ts"] for one, other in pairwise(drawn))


def test_double_buffering_gains_over_barriers_and_the_wait_is_named(run_job):
    overlapped, barred = (
        run_job(ADDITION, {"OVERLAP": each}, profile=True).kernels[0].estimate for each in (True, False)
    )
    assert overlapped.block_us < 0.6 * barred.block_us
    assert overlapped.low_us == barred.low_us
    wait = barred.waits[0]
    assert (barred.bottleneck, wait.line, wait.for_pipe) == ("vector MTE3", line_of(ADDITION, "T.copy(y"), "vector V")


def test_the_compilers_versions_of_a_buffer_let_loads_run_ahead(run_job):
    single = "T.annotate_buffer_versions({a_tile: 1, b_tile: 1})"
    sources = [
        GEMM.read_text().replace("        row = ", f"        {versions}\n        row = ")
        for versions in ("pass", single)
    ]
    ahead, behind = (run_job(source, {"k": 2048}, profile=True).kernels[0].estimate for source in sources)
    assert ahead.block_us < 0.8 * behind.block_us


TUNED = """
import tilelang, torch
import {language} as T

ROWS = 24

CONFIGS = [{{"tile": tile}} for tile in {tiles}]

@tilelang.autotune(configs=CONFIGS, ref_prog=lambda x: x, supply_prog=lambda _: [torch.randn(ROWS, 256).npu()])
@tilelang.jit(out_idx=[-1], {options})
def copy(rows, tile):
    @T.prim_func
    def main(X: T.Tensor((rows, 256), "float32"), Y: T.Tensor((rows, 256), "float32")):
        with {launch}:
            x = T.alloc_shared((tile, 256), "float32")
            T.copy(X[block * tile, 0], x)
            T.copy(x, Y[block * tile, 0])
    return main

def reference(x):
    return x

if __name__ == "__main__":
    copy(ROWS)
"""
DIALECTS = [
    {
        "language": "tilelang.ascend.language",
        "options": "target='ascend'",
        "launch": "T.Kernel(max(1, rows // tile)) as block",
    },
    {
        "language": "tilelang.language",
        "options": "pass_configs={'tl.ascend_auto_sync': True}",
        "launch": "T.Kernel(max(1, rows // tile), is_npu=True) as (block, _)",
    },
]


@pytest.mark.parametrize("dialect", DIALECTS, ids=["950", "a2"])
@pytest.mark.parametrize("options", [{}, {"kernel": "copy", "reference": "reference"}], ids=["script", "kernel"])
def test_an_autotuner_skips_what_does_not_fit_or_is_wrong(run_job, dialect, options):
    ran = run_job(TUNED.format(tiles=[512, 16, 8], **dialect), {"rows": 24}, strict=True, **options)
    outcomes = {kernel.arguments["tile"]: kernel.tuning for kernel in ran.kernels}
    assert (ran.verdict, outcomes[8]) == ("passed", "chosen"), ran
    assert outcomes[512].startswith("skipped: The kernel needs")
    assert "(16 to 23) were never written" in outcomes[16]


@pytest.mark.parametrize("dialect", DIALECTS, ids=["950", "a2"])
def test_with_no_right_configuration_the_fault_is_the_jobs(run_job, dialect):
    ran = run_job(TUNED.format(tiles=[16], **dialect))
    assert (ran.verdict, ran.codes[0]) == ("mismatch", "output_unwritten"), ran
