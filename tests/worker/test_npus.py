"""How a worker looks after NPUs, with a stand-in npu-smi and jobs that only say what they met."""

import sys
import time

import pytest

from npuq_worker.ascend.discovery import Chip
from npuq_worker.slots.health import NpuHealth
from tests.support.helpers import is_dead, wait_until
from tests.support.worker_fixtures import PASS

PROBE = """
device = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
open(os.environ["MARKS"] + "/probes", "a").write(device)
reporter.send("environment", soc="Ascend950PR_9589", versions={"cann": "9.2.0"})
finish("runtime_error" if os.path.exists(os.environ["MARKS"] + "/broken" + device) else "passed")
"""
BREAKS_ITS_FIRST_DEVICE = f"""
import glob
if not glob.glob(os.environ["MARKS"] + "/broken*"):
    open(os.environ["MARKS"] + "/broken" + os.environ["ASCEND_RT_VISIBLE_DEVICES"], "w")
    reporter.send("suspect")
    finish("runtime_error")
else:
    {PASS}"""
PARENT = f"print(LOADED_IN)\n{PASS}"


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
def start(bench, npu_smi, marks):
    def start(**settings):
        variables = {"PATH": npu_smi.search_path, "PROBE": PROBE, "MARKS": str(marks)} | settings.pop("more", {})
        defaults = {
            "mainline_python": sys.executable,
            "emulator_slots": 0,
            "compile_slots": 0,
            "job_writable": marks,
        }
        return bench.start(variables=variables, **defaults | settings)

    return start


def parent_of_a_job(bench, **options):
    return int(bench.store.jobs.log(bench.result(bench.submit(PARENT, **options)).id)[0])


def test_a_broken_device_is_quarantined_its_job_retried_and_the_device_readmitted(bench, start, npu_smi, marks):
    npu_smi.show("950", {"id": 0}, {"id": 1})
    start(probe_seconds=1)
    job = bench.result(bench.submit(BREAKS_ITS_FIRST_DEVICE))
    assert (job.verdict, job.attempts) == ("passed", 2)

    [mark] = marks.glob("broken*")
    broken = f"npu{mark.name[-1]}"
    assert f"host/{broken} failed its probe" in bench.store.jobs.log(job.id)[0]
    wait_until(lambda: bench.devices()[broken].state == "quarantined")
    mark.unlink()
    wait_until(lambda: bench.devices()[broken].state == "idle")


def test_only_a_failed_probe_quarantines(bench, start, marks):
    start()
    probes = marks / "probes"
    printed = bench.result(bench.submit("print('NPU function error: error code is 507010'); finish('runtime_error')"))
    assert (printed.verdict, probes.read_text()) == ("runtime_error", "0")

    unlucky = bench.result(bench.submit("reporter.send('suspect'); finish('service_error')"))
    assert (unlucky.verdict, unlucky.attempts) == ("service_error", 3)

    for source, options, verdict in (
        ("reporter.send('suspect'); finish('runtime_error')", {}, "runtime_error"),
        ("os.kill(os.getpid(), 9)", {}, "runtime_error"),
        ("import time; time.sleep(600)", {"timeout": 0.1}, "timeout"),
    ):
        before = probes.read_text()
        job = bench.result(bench.submit(source, **options))
        assert (job.verdict, job.attempts, probes.read_text()) == (verdict, 1, before + "0")
    assert bench.devices()["npu0"].state == "idle"


def test_a_device_in_use_or_unhealthy_is_not_handed_out(bench, start, npu_smi):
    npu_smi.show("950", {"id": 0, "pids": [1], "used": 40000})
    start(health_seconds=0.5)
    job, device = bench.submit(), bench.devices()["npu0"]
    assert (device.state, device.memory_used_mb, device.memory_total_mb) == ("unavailable", 40000, 65536)
    assert "in use by someone else's process 1" in bench.store.jobs.get(job).waiting.reason

    npu_smi.show("950", {"id": 0, "health": "Critical"})
    wait_until(lambda: "health as Critical" in bench.store.jobs.get(job).waiting.reason)
    npu_smi.show("950", {"id": 0})
    assert bench.result(job).verdict == "passed"
    [worker] = wait_until(lambda: bench.devices()["npu0"].state == "idle" and bench.store.pool.workers().workers)
    assert (worker.devices[0].soc, worker.toolchains["mainline"]) == ("Ascend950PR_9589", {"cann": "9.2.0"})


def test_a_sandbox_gives_up_its_card_when_drained(bench, start):
    start()
    parent = parent_of_a_job(bench)
    assert parent_of_a_job(bench) == parent
    bench.store.pool.drain("host", "npu0")
    wait_until(lambda: is_dead(parent))
    bench.store.pool.resume("host")
    assert parent_of_a_job(bench) != parent


def test_a_sandbox_gives_up_its_card_when_idle(bench, start):
    start(sandbox_idle_seconds=0.1)
    parent = parent_of_a_job(bench)
    wait_until(lambda: is_dead(parent))


def test_a_rehearsal_ends_a_job_only_with_a_compilers_error(bench, start):
    start(compile_slots=1)

    def run(in_rehearsal):
        source = f"print(request.mode)\nif request.mode == 'rehearse':\n    {in_rehearsal}\nelse:\n    {PASS}"
        job = bench.result(bench.submit(source))
        return job.verdict, job.attempts, bench.store.jobs.log(job.id)[0]

    assert run("finish('compile_error')") == ("compile_error", 1, "rehearse\n")
    assert list(bench.store.statistics().busy_seconds) == [("host", "compiler0")]
    for ending in ("finish(None)", "finish('runtime_error')", "os.kill(os.getpid(), 9)", PASS):
        assert run(ending) == ("passed", 1, "run\n")


def test_a_host_that_cannot_rehearse_goes_straight_to_the_device(bench, start):
    worker = start(compile_slots=1, more={"WARM": "assert kind != 'rehearsal'"})
    assert [bench.result(bench.submit()).verdict for _ in range(2)] == ["passed"] * 2
    assert len(worker.records("cannot rehearse")) == 1


def test_a_process_that_outlives_a_job_is_someone_elses():
    """A worker in a container cannot tell its jobs by their process ids."""
    condition = NpuHealth()

    def obstacle(*pids, began=None):
        chip = Chip(0, 0, 0, 0, "Ascend910B3", "a2", "OK", 0, 0, pids)
        condition.observe(chip, own_pids=[], began=began or time.monotonic())
        return condition.obstacle

    with condition.in_use():
        began = time.monotonic()
        assert obstacle(100) is None
    assert obstacle(100, began=began) is None
    with condition.in_use():
        assert obstacle(100, 200) == "in use by someone else's process 100"
    assert obstacle() is None
    assert obstacle(300) == "in use by someone else's process 300"
