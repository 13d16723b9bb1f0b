"""The code for real NPUs, through the real torch_npu: what is timed, and how."""

import itertools
from contextlib import closing
from pathlib import Path

import pytest

from tests.runner.scripts import CHECK, line_of, with_add
from tests.support.ascend_fixtures import SOC, WarmHost

GRAPH = """
    add = build()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        c = add(add(a, b), b).relu()
    graph.replay()
    torch.testing.assert_close(c.cpu(), (a + b + b).relu().cpu())
"""


def events(npu, *names):
    return [entry["event"] for entry in npu.journal(*names)]


def test_latency_is_the_kernels_time_alone(npu):
    npu.script(kernel_us=[100, 110, 120])
    job = npu.run(with_add())
    assert job.verdict == "passed", job
    (kernel,) = job.kernels
    assert set(kernel.latency.samples_us) == {100, 110, 120}
    assert (kernel.latency.min_us, kernel.latency.p90_us) == (100, 120)
    assert kernel.latency.method == "device events around the launch, L2 flushed"
    assert kernel.throughput.gb_per_s == pytest.approx(3 * 4096 / kernel.latency.median_us / 1e3, rel=1e-3)
    assert kernel.launches == 1
    assert job.stages[-1] == "timing"


def test_each_sample_follows_a_flush_and_works_on_copies(npu):
    samples = npu.run(with_add()).kernels[0].latency.samples
    runs = [event for event, _ in itertools.groupby(events(npu, "flush", "launch"))]
    assert runs[-2 * samples :] == ["flush", "launch"] * samples
    assert {entry["amount"] for entry in npu.journal("flush")} == {256 * 2**20}
    scripts, *ours = (entry["amount"] for entry in npu.journal("launch"))
    assert len(ours) > samples
    assert scripts not in ours


def test_a_matrix_product_is_held_against_the_chips_peak(npu, pytestconfig):
    npu.script(kernel_us=[2], soc="Ascend950DT_9582")
    job = npu.run(pytestconfig.rootpath / "kernels" / "gemm_relu.py", {"m": 256, "n": 256, "k": 256})
    assert job.ran_on.soc == "Ascend950DT_9582", job
    assert job.kernels[0].throughput.model_dump() == pytest.approx(
        {
            "tflops": 2 * 256**3 / 2e6,
            "peak_tflops": 432.5,
            "gb_per_s": 256**2 * (2 + 2 + 4) / 2e3,
            "peak_gb_per_s": 4000,
        },
        rel=1e-3,
    )


def test_a_reference_is_timed_in_the_same_way(npu):
    source = with_add("def reference(A, B):\n    return A + B\n")
    job = npu.run(source, kernel="build", reference="reference")
    assert job.verdict == "passed", job
    (kernel,) = job.kernels
    assert (kernel.latency.median_us, kernel.reference_latency.median_us, kernel.speedup) == (100, 10, 0.1)
    assert kernel.reference_latency.method == kernel.latency.method


def test_a_job_short_of_time_keeps_its_verdict_and_goes_untimed(npu):
    job = npu.run(with_add(CHECK, "import time; now = time.monotonic; time.monotonic = lambda: now() + 239"))
    assert (job.verdict, job.kernels[0].latency) == ("passed", None), job
    assert "raise --timeout" in job.finding("not_timed").message


def test_the_operator_timeout_comes_from_the_jobs(npu):
    npu.run(with_add(), timeout=200)
    assert 0 < npu.journal("op_timeout")[-1]["amount"] <= 160_000
    npu.run({}, mode="probe", timeout=100)
    assert 0 < npu.journal("op_timeout")[-1]["amount"] <= 80_000


def test_a_profile_gives_the_pipes_and_the_trace_of_one_launch(npu):
    job = npu.run(with_add(), profile=True)
    assert job.kernels[0].pipes == {"aiv_vec": 0.25, "aiv_mte2": 0.75}, job
    assert b"add_kernel" in job.files["add.trace.json"]
    assert events(npu, "profile", "launch", "flush", "profiled")[-4:] == ["flush", "profile", "launch", "profiled"]


def test_an_empty_profile_is_not_taken_for_a_result(npu):
    npu.script(profile_is_empty=1)
    job = npu.run(with_add(), profile=True)
    assert (job.verdict, job.codes, job.kernels[0].pipes) == ("passed", ["not_profiled"], {})


def test_a_graphs_replay_is_timed_beside_eager_launches(npu):
    """The device refuses to synchronise or to be read in a capture, so the job passes only if no hook did either."""
    job = npu.run(with_add(GRAPH))
    assert (job.verdict, job.controls) == ("passed", 1), job
    (comparison,) = job.comparisons
    kernels, dispatch, operator = 2 * 100, 20, 10
    assert comparison.name == "graph replay"
    assert comparison.latency.median_us == kernels + dispatch + operator
    assert comparison.baseline_latency.median_us == kernels + 2 * dispatch + operator
    assert comparison.speedup == pytest.approx(250 / 230, abs=1e-3)


def test_a_scripts_own_benchmark_is_not_interrupted(npu):
    loop = """
        add = build()
        for _ in range(20):
            c = add(a, b)
        raise SystemExit(1)
    """
    assert npu.run(with_add(loop)).kernels[0].launches == 20
    assert events(npu, "launch", "synchronize")[-18:] == ["launch"] * 17 + ["synchronize"]


@pytest.mark.parametrize(("backend", "milliseconds"), [("event", "0.12"), ("msprof", "nan")])
def test_do_bench_does_not_fail_on_a_cann_without_its_flush(npu, backend, milliseconds):
    benchmark = f"""
        from tilelang.profiler import do_bench
        add = build()
        print("took", round(do_bench(lambda: add(a, b), _n_warmup=1, _n_repeat=3, backend="{backend}"), 3))
    """
    source = with_add(CHECK, benchmark)
    job = npu.run(source)
    assert (job.verdict, job.kernels[0].latency.median_us) == ("passed", 100), job
    assert job.finding("do_bench_flush").line == line_of("took", source)
    assert f"took {milliseconds}\n" in job.log


def test_an_autotuners_kernels_are_built_in_the_rehearsal_and_raced_on_the_device(npu):
    tuning = """
        @tilelang.autotune(configs=[{"tile": 2**16}, {"tile": 512}], warmup=1, rep=1)
        @tilelang.jit(out_idx=-1)
        def tuned(n, tile=512):
            return program(n, 2, tile)

        torch.testing.assert_close(tuned(1024)(a, b), a + b)
    """
    assert npu.rehearse(with_add(tuning)).verdict is None
    npu.reset()
    job = npu.run(with_add(tuning))
    outcomes = sorted(kernel.tuning.partition(":")[0] for kernel in job.kernels if kernel.tuning)
    assert (job.verdict, outcomes) == ("passed", ["chosen", "skipped"]), job
    assert [kernel.compile.cached for kernel in job.kernels if kernel.tuning == "chosen"] == [True]
    assert len(npu.journal("compile")) == 1  # A build that failed is not kept.


def test_stale_memory_cannot_pass_for_a_result(npu):
    """The device's fresh memory holds zeros, which here are the right answer."""
    job = npu.run(with_add("torch.testing.assert_close(build(blocks=1)(a, -a).cpu(), torch.zeros(1024))"))
    assert job.verdict == "mismatch", job
    assert "left 512 of the 1,024 elements of its output `C` unwritten" in job.finding("output_unwritten").message


def test_an_unwritten_output_is_reported_where_the_script_does_not_look(npu):
    job = npu.run(with_add("torch.testing.assert_close(build(blocks=1)(a, b)[:512], (a + b)[:512])"))
    assert job.finding("output_unwritten").line == line_of("def add", with_add())


def test_a_sound_output_is_searched_for_nans_alone(npu):
    """A comparison of 16-bit integers would run on the device's small CPU."""
    assert npu.run(with_add()).verdict == "passed"
    assert events(npu, "launch", "NeTensor", "EqScalar")[:2] == ["launch", "NeTensor"]
    assert not npu.journal("EqScalar")


def test_a_toolchain_that_starts_the_card_as_it_loads_names_the_remedy(ascend_host):
    eager = ascend_host.folder / "eager"
    eager.mkdir()
    (eager / "sitecustomize.py").write_text("import torch, torch_npu\ntorch.npu.init()\n")
    python = Path(ascend_host.python)
    python.write_text(python.read_text().replace("exec ", f'export PYTHONPATH="{eager}:$PYTHONPATH"\nexec '))
    with closing(WarmHost(ascend_host, SOC)) as host:
        job = host.run(with_add())
    assert (job.verdict, "NPUQ_COLD_START=1" in job.findings[0].message) == ("service_error", True), job
