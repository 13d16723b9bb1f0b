"""A worker with the real runner and the real TileLang, on a stand-in compiler and a scripted device."""

from tests.support.helpers import KERNELS, wait_until

KERNEL = (KERNELS / "gemm_relu.py").read_text()
SMALL = {"m": 128, "n": 128, "k": 128}


def test_no_device_is_held_while_a_kernel_compiles(bench, ascend_host, npu_smi):
    bench.start(
        variables={"PATH": npu_smi.search_path, "PYTHONPATH": ""},
        mainline_python=ascend_host.python,
        emulator_slots=0,
        compile_slots=1,
        probe_seconds=1,
    )

    ascend_host.script(compiler_error="no such intrinsic")
    wrong = bench.result(bench.submit(KERNEL, params=SMALL))
    assert wrong.verdict == "compile_error"
    assert "no such intrinsic" in wrong.kernels[0].compile.log
    assert ("host", "npu0") not in bench.store.statistics().busy_seconds

    ascend_host.reset()
    ascend_host.script(compiler_seconds=5)
    job = bench.submit(KERNEL, params=SMALL)
    wait_until(lambda: ascend_host.journal("compile"))
    state, device = bench.store.jobs.get(job).state, bench.devices()["npu0"].state
    assert (state, device) == ("compiling", "idle") or ascend_host.journal("compiled")

    done = bench.result(job)
    assert (done.verdict, done.ran_on.kind, done.ran_on.soc) == ("passed", "npu", "Ascend950PR_9589"), done.summary
    assert done.kernels[0].compile.cached
    assert done.kernels[0].latency
    assert {entry["device"] for entry in ascend_host.journal("compile")} == {None}
    assert done.timings["rehearsal"] >= 5

    ascend_host.script(fault=507015)
    faulty = bench.result(bench.submit(KERNEL, params=SMALL))
    assert (faulty.verdict, faulty.attempts) == ("runtime_error", 1)
    assert bench.devices()["npu0"].state == "idle"
