import re
import signal
import time

import pytest

from npuq_pool.errors import CommandFailed
from npuq_pool.settings import Settings
from npuq_pool.store import Store
from tests.support.disks import SmallDisk
from tests.support.helpers import is_dead, wait_until
from tests.support.worker_fixtures import PASS, Bench

HELD = f"""
import pathlib, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("pids", os.getpid(), child.pid)
while not pathlib.Path(request.params["gate"]).exists():
    time.sleep(0.02)
print("through")
{PASS}"""


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def hold(bench, gate):
    """Start a job that runs until the gate exists. Returns it, and its processes."""
    job = bench.submit(HELD, params={"gate": str(gate)})
    return job, [int(pid) for pid in re.search(r"pids (\d+) (\d+)", bench.wait_for_output(job, "\n")).groups()]


def test_a_worker_runs_jobs_cancels_them_and_logs_no_secret(bench, gate, redis_server):
    worker = bench.start(job_grace_seconds=0.1, log_level="debug")
    job = bench.result(bench.submit(f"print('hello'); (request.out / 'a.txt').write_text('kept')\n{PASS}"))
    assert (job.verdict, job.ran_on.kind, job.ran_on.worker) == ("passed", "emulator", "host")
    assert (bench.store.jobs.log(job.id)[0], bench.store.jobs.artifact(job.id, "a.txt")) == ("hello\n", b"kept")

    held, pids = hold(bench, gate)
    assert (bench.devices()["emulator0"].state, bench.devices()["emulator0"].job) == ("busy", held)
    bench.store.jobs.cancel(held, by="ann")
    assert bench.result(held).verdict == "cancelled"
    assert all(map(is_dead, pids))
    assert bench.result(bench.submit()).verdict == "passed"

    assert worker.stop() == 0
    assert {"job": job.id, "verdict": "passed"}.items() <= worker.records("job finished")[0].items()
    assert redis_server.password not in worker.output
    assert bench.devices()["emulator0"].state == "offline"


def test_sigterm_lets_the_running_job_finish_and_starts_no_other(bench, gate):
    worker = bench.start()
    (running, _), waiting = hold(bench, gate), bench.submit()
    worker.process.terminate()
    wait_until(lambda: bench.devices()["emulator0"].reason == "its worker is stopping")
    gate.touch()
    assert worker.process.wait(120) == 0
    assert (bench.store.jobs.get(running).verdict, bench.store.jobs.get(waiting).state) == ("passed", "queued")


def test_a_job_outlasts_a_second_worker_of_its_name_and_is_handed_back_on_ctrl_c(bench, gate):
    worker = bench.start(job_grace_seconds=0.1)
    job, pids = hold(bench, gate)
    second = bench.launch()
    assert second.process.wait(120) == 2
    assert "running on this machine already" in second.output
    assert bench.store.jobs.get(job).state == "running"

    assert worker.stop(signal.SIGINT) == 0
    assert all(map(is_dead, pids))
    assert (bench.store.jobs.get(job).state, bench.store.jobs.get(job).attempts) == ("queued", 0)


def test_a_killed_workers_job_dies_with_it_and_runs_again(bench, gate):
    worker = bench.start(lease_seconds=3600, job_grace_seconds=3600)
    job, pids = hold(bench, gate)
    worker.stop(signal.SIGKILL)
    wait_until(lambda: all(map(is_dead, pids)), "the job's processes to die")
    gate.touch()
    bench.launch()
    assert (bench.result(job).verdict, bench.result(job).attempts) == ("passed", 2)


def test_a_frozen_worker_loses_its_job_and_ends_it_before_taking_another(bench, gate):
    frozen = bench.start("frozen", lease_seconds=2, job_grace_seconds=0.1, max_attempts=99)
    job, pids = hold(bench, gate)
    bench.start("other", lease_seconds=30, max_attempts=99)
    frozen.process.send_signal(signal.SIGSTOP)
    bench.wait_for_output(job, "pids", times=2)

    after = bench.submit(f"assert not any(os.path.exists(f'/proc/{{pid}}') for pid in {pids})\n{PASS}")
    frozen.process.send_signal(signal.SIGCONT)
    assert (bench.result(after).verdict, bench.result(after).ran_on.worker) == ("passed", "frozen")
    assert [record["job"] for record in frozen.records("result refused")] == [job]
    gate.touch()
    assert (bench.result(job).verdict, bench.result(job).ran_on.worker) == ("passed", "other")


def test_a_redis_outage_longer_than_a_lease_costs_a_job_nothing(tmp_path, own_redis, gate):
    bench = Bench(tmp_path, Store(Settings(redis_url=own_redis.url)))
    try:
        bench.start(lease_seconds=5)
        job, pids = hold(bench, gate)
        own_redis.kill()
        gate.touch()
        wait_until(lambda: all(map(is_dead, pids)))
        time.sleep(6)
        own_redis.start()
        assert (bench.result(job).verdict, bench.result(job).attempts) == ("passed", 1)
        assert bench.store.jobs.log(job)[0].endswith("\nthrough\n")
        assert bench.result(bench.submit()).verdict == "passed"
    finally:
        bench.close()


def test_a_job_that_keeps_killing_its_sandbox_is_given_up(bench):
    bench.start(max_attempts=2, job_landlock=0)
    source = "import time; os.kill(os.getsid(0), 9); time.sleep(600)"  # the supervisor leads the job's session
    job = bench.result(bench.submit(source))
    assert (job.verdict, job.attempts) == ("service_error", 2)
    assert "sandbox" in job.summary
    assert bench.result(bench.submit()).verdict == "passed"


def test_a_script_error_in_redis_is_no_outage_and_frees_the_slot(bench, gate, redis_server):
    worker = bench.start()
    broken, _ = hold(bench, gate)
    redis_server.client.set(f"npuq:events:{broken}", "not a list")
    with pytest.raises(CommandFailed, match="WRONGTYPE"):
        bench.store.jobs.events(broken)
    gate.touch()
    assert bench.result(bench.submit()).verdict == "passed"
    assert "not available" not in worker.output


@pytest.fixture
def disk(tmp_path):
    yield (made := SmallDisk(tmp_path / "disk"))
    made.close()


def test_a_full_disk_takes_its_slots_out_until_there_is_room_and_costs_no_job(disk, bench):
    full = bench.start("full", disk=disk, emulator_slots=3, probe_seconds=1, max_attempts=1)
    with disk.filled(leaving=40_000):
        jobs = [bench.submit(f"# {'x' * 100_000}\n{PASS}") for _ in range(8)]
        wait_until(lambda: {each.state for each in bench.devices("full").values()} == {"quarantined"})
        assert "No space left on device" in bench.devices("full")["emulator0"].reason
        assert "No space left on device" in full.records("device quarantined")[0]["message"]
        bench.start("sound")
        assert {(result.verdict, result.ran_on.worker) for result in map(bench.result, jobs)} == {("passed", "sound")}
    wait_until(lambda: {each.state for each in bench.devices("full").values()} == {"idle"})


def test_a_disk_that_fills_under_a_job_is_not_that_jobs_fault(disk, bench, gate):
    bench.start(disk=disk, probe_seconds=1)
    job = bench.submit(
        HELD.replace('print("through")', "open('a', 'wb').write(bytes(2**20))"), params={"gate": str(gate)}
    )
    bench.wait_for_output(job, "pids")
    with disk.filled():
        gate.touch()
        bench.wait_for_output(job, "ran out of space during the job")
    assert bench.result(job).verdict == "passed"


def test_a_worker_that_asks_for_it_is_forgotten_once_it_is_gone(bench):
    bench.start("stays").stop()
    bench.start("pod", forget_seconds=0.1).stop()
    wait_until(lambda: bench.store.housekeeping.run_once() or not bench.devices("pod"))
    assert bench.devices("stays")
