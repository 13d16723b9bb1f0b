"""What a job learns of its kernels with no NPU: on the emulator, and on TileLang's CPU target."""

import pytest

from tests.runner.scripts import CHECK, line_of, with_add

SCALE = """\
import tilelang
import tilelang.language as T
import torch

n = T.dynamic("n")


@T.prim_func
def scale(X: T.Tensor((n,), "float32"), factor: T.float32):
    with T.Kernel(1):
        for i in T.serial(n):
            X[i] = X[i] * factor


kernel = tilelang.compile(scale)
"""


def test_an_emulated_kernel_has_a_whole_record_and_no_latency(run_job):
    job = run_job(with_add(CHECK, "build()(b, a)\n", "build(tile=256, blocks=4)"), profile=True)
    assert job.verdict == "passed", job
    first, second = job.kernels
    assert (first.name, first.shapes, first.launches, first.checked) == ("add", [[1024]] * 3, 2, True)
    assert (second.launches, second.checked) == (0, False)
    assert [kernel.memory["ub"].used for kernel in job.kernels] == [4096, 2048]
    assert [kernel.source for kernel in job.kernels] == ["add.cpp", "add-2.cpp"]
    assert job.files["add.cpp"] != job.files["add-2.cpp"]
    assert first.compile.reached == "lowered"
    assert first.compile.seconds > 0
    assert (first.latency, first.throughput) == (None, None)
    assert first.estimate.bound_us <= first.estimate.low_us < first.estimate.high_us


def test_lowering_is_cached_until_the_kernel_or_a_setting_changes(run_job):
    run_job(with_add())
    changes = "build({'tl.disable_safe_memory_legalize': True})\nbuild(n=1536, blocks=3)\n"
    job = run_job(with_add(CHECK, changes))
    assert [kernel.compile.cached for kernel in job.kernels] == [True, False, False]
    assert job.verdict == "passed"


@pytest.mark.parametrize(
    ("old", "new", "code", "line"),
    [
        ("with T.SimtVF(threads=128):", "if True:", "lowering_error", "T.Parallel"),
        ("T.copy(B[", "T.copies(B[", "tracing_error", "T.copy(B["),
        ("tile=512", "tile=2**16", "over_capacity", "a = T.alloc_shared"),
    ],
)
def test_a_compile_error_is_at_the_users_line(run_job, old, new, code, line):
    source = with_add()
    job = run_job(source.replace(old, new))
    assert (job.verdict, job.codes) == ("compile_error", [code]), job
    assert job.finding(code).line == line_of(line, source)
    assert "/npuq_" not in job.log


def test_an_error_in_loops_that_were_fused_is_at_their_line(run_job, pytestconfig):
    source = (pytestconfig.rootpath / "kernels" / "gemm_relu.py").read_text()
    job = run_job(source.replace("with T.SimtVF(threads=128):", "if True:"))
    assert job.finding("lowering_error").line == line_of("T.Parallel", source)


@pytest.mark.parametrize("versions", ["", "T.annotate_buffer_versions({a_tile: 2})"], ids=["free", "fixed"])
def test_a_loop_that_the_scheduler_finds_no_room_for_has_its_memory(run_job, pytestconfig, versions):
    source = (pytestconfig.rootpath / "kernels" / "gemm_relu.py").read_text()
    source = source.replace("block_k: int = 128", "block_k: int = 1024").replace(
        "row = ", f"{versions}\n        row = "
    )
    job = run_job(source, {"k": 1024})
    assert "Z3 loop scheduling failed" in job.kernels[0].compile.log
    assert job.finding("over_capacity").line == line_of("a_tile = ", source)
    assert [(use.used, use.limit) for use in job.kernels[0].memory.values()] == [(2**20, 2**19)]


def test_a_failed_compile_that_the_script_expects_is_only_a_warning(run_job):
    job = run_job(with_add("try: build(tile=2**16)\nexcept RuntimeError: pass\n", CHECK))
    assert (job.verdict, job.finding("over_capacity").severity) == ("passed", "warning"), job


def test_an_ascend_kernel_is_refused_on_the_cpu_target(run_job):
    job = run_job(with_add("tilelang.compile(program(), target='ascend')"), device="cpu")
    assert (job.verdict, job.codes) == ("invalid", ["wrong_target"]), job


def test_one_that_names_no_target_is_pointed_elsewhere(run_job):
    job = run_job(with_add("build()").replace('device="npu"', "").replace(".npu()", ""), device="cpu")
    (finding,) = job.findings
    assert "Kernels for Ascend run on an NPU or on the emulator" in finding.message, job


def test_a_cpu_kernel_has_a_measured_latency_and_is_built_once(run_job, pytestconfig):
    example = pytestconfig.rootpath / "kernels" / "cpu_matmul.py"
    sizes = {"m": 16, "n": 32, "k": 16}
    job = run_job(example, sizes, device="cpu")
    assert (job.verdict, job.ran_on.kind) == ("passed", "cpu"), job
    (kernel,) = job.kernels
    assert (kernel.compile.reached, kernel.shapes, kernel.launches) == ("binary", [[16, 16], [16, 32], [16, 32]], 1)
    assert 0 < kernel.latency.min_us <= kernel.latency.median_us <= kernel.latency.p90_us
    assert kernel.latency.method.startswith("host clock")
    assert b"matmul" in job.files[kernel.source]

    elsewhere = run_job(example, sizes, kind="emulator")
    assert (elsewhere.verdict, elsewhere.kernels[0].latency) == ("passed", None), elsewhere
    assert "--device cpu" in elsewhere.finding("not_timed").message
    again = run_job(example, sizes, device="cpu").kernels[0].compile
    assert (again.cached, again.log) == (True, kernel.compile.log)


def test_each_shape_is_timed_on_copies_that_start_alike(run_job):
    script = """
x, y = torch.ones(8), torch.ones(24)
kernel(x, 2.0), kernel(y, 2.0), kernel(y, 2.0)
torch.testing.assert_close(y, torch.full((24,), 4.0))
launch = kernel.npuq_record.call
kernel.npuq_record.call = lambda *args: (print("met", float(args[0][0]), float(x[0]), float(y[0])), launch(*args))
"""
    job = run_job(SCALE + script, device="cpu")
    (kernel,) = job.kernels
    (other,) = kernel.other_shapes
    assert (kernel.shapes, kernel.launches, other.shapes, other.launches) == ([[8]], 3, [[24]], 2)
    assert kernel.latency.samples >= 3 <= other.latency.samples
    assert {line for line in job.log.splitlines() if "met" in line} == {"met 2.0 2.0 4.0", "met 4.0 2.0 4.0"}
