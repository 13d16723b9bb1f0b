"""Sandboxes start on demand, are replaced when they die, and die with their worker."""

import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from npuq_base import protocol
from npuq_worker.sandbox import Npu, ProcessSandbox, SandboxSpec
from npuq_worker.stages import Observer, Task, execute
from tests.support.helpers import CHECKOUT, is_dead, wait_until
from tests.support.runner_fixtures import make_task, run_in

IS_FORKED = "print(LOADED_IN != os.getpid())"
NPU = Npu(5, logical_id=2)


def test_a_stopped_sandbox_starts_on_demand(make_sandbox):
    sandbox = make_sandbox()
    assert not sandbox.running
    for _ in range(2):
        assert run_in(sandbox, IS_FORKED).log == "True\n"
        assert sandbox.running
        sandbox.stop()
        assert not sandbox.running


def test_a_cold_job_loads_the_toolchain_itself_and_outside_its_timeout(make_sandbox):
    sandbox = make_sandbox(cold=True, environment={"WARM": "import time; time.sleep(2.2)"})
    ran = run_in(sandbox, IS_FORKED, timeout=2)
    assert (ran.verdict, ran.log) == ("unverified", "False\n")


def test_a_device_that_works_only_from_a_cold_start_gets_cold_starts(make_sandbox):
    sandbox = make_sandbox(environment={"PROBE": "finish('passed') if LOADED_IN == os.getpid() else os.abort()"})
    assert execute(sandbox, Task(mode="probe", kind="emulator")).outcome.verdict == "passed"
    assert sandbox.cold
    assert run_in(sandbox, IS_FORKED).log == "False\n"


@pytest.mark.parametrize("verdict", ["passed", "service_error"])
def test_other_probes_leave_the_start_warm(make_process_sandbox, verdict):
    sandbox = make_process_sandbox(environment={"PROBE": f"finish({verdict!r})"})
    assert execute(sandbox, Task(mode="probe", kind="emulator")).outcome.verdict == verdict
    assert run_in(sandbox, IS_FORKED).log == "True\n"


def test_a_toolchain_that_does_not_load_says_why(make_sandbox):
    ran = run_in(make_sandbox(environment={"WARM": "import no_such_toolchain"}), "")
    assert (ran.verdict, ran.sandbox_failed) == ("service_error", True)
    assert "No module named 'no_such_toolchain'" in ran.finding("sandbox_failed").message


def test_a_missing_interpreter_is_named(tmp_path):
    ran = run_in(ProcessSandbox(SandboxSpec("emulator"), python=str(tmp_path / "python9"), cache=tmp_path), "")
    assert (ran.verdict, ran.sandbox_failed) == ("service_error", True)
    assert "python9" in ran.summary


@pytest.mark.parametrize("cold", [False, True])
def test_a_job_can_be_cancelled_while_the_toolchain_loads(make_sandbox, cold):
    class Impatient(Observer):
        questions = 0

        def should_stop(self):
            self.questions += 1
            return self.questions > 10

    sandbox = make_sandbox(cold=cold, environment={"WARM": "import time; time.sleep(600)"})
    assert execute(sandbox, make_task(""), Impatient()).outcome.verdict == "cancelled"


def test_a_sandbox_that_died_while_idle_is_replaced_unnoticed(make_process_sandbox):
    sandbox = make_process_sandbox()
    parent = psutil.Process(int(run_in(sandbox, "print(LOADED_IN)").log))
    parent.kill()
    wait_until(lambda: is_dead(parent.pid))
    assert run_in(sandbox, "print('ready')").log == "ready\n"


@pytest.mark.parametrize("victim", ["parent", "supervisor"])
def test_a_sandbox_that_dies_takes_its_job_along_and_is_replaced(make_process_sandbox, victim):
    class Killer(Observer):
        def output(self, text):
            self.child, self.job = map(int, text.split())
            parent = psutil.Process(self.job).parent()
            (parent if victim == "parent" else parent.parent()).kill()

    source = """
        import subprocess, time
        os.write(1, b"%d %d" % (subprocess.Popen(["sleep", "600"]).pid, os.getpid()))
        time.sleep(600)
    """
    sandbox, killer = make_process_sandbox(), Killer()
    execution = execute(sandbox, make_task(source), killer)
    assert (execution.outcome.verdict, execution.sandbox_failed) == ("service_error", True)
    assert is_dead(killer.job)
    assert is_dead(killer.child)
    assert run_in(sandbox, "print('ready')").log == "ready\n"


def test_a_jobs_processes_and_files_go_with_a_killed_worker(tmp_path):
    job = """
import subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
os.write(1, f"{request.root.parents[1]} {child.pid} {os.getpid()} {LOADED_IN}".encode())
time.sleep(600)
"""
    worker_source = f"""
from pathlib import Path
from npuq_worker.stages import Observer, execute
from tests.support.runner_fixtures import make_task
from tests.support.sandbox_fixtures import bare_process_sandbox
class Printer(Observer):
    def output(self, text):
        print(text, flush=True)
execute(bare_process_sandbox(Path({str(tmp_path)!r})), make_task({job!r}), Printer())
"""
    with subprocess.Popen([sys.executable, "-c", worker_source], cwd=CHECKOUT, stdout=subprocess.PIPE) as worker:
        folder, *pids = worker.stdout.readline().decode().split()
        worker.kill()
    wait_until(lambda: all(is_dead(int(pid)) for pid in pids) and not Path(folder).exists())


def test_a_sandbox_outlives_the_thread_that_started_it(make_process_sandbox):
    sandbox, logs = make_process_sandbox(), []
    thread = threading.Thread(target=lambda: logs.append(run_in(sandbox, "print(LOADED_IN)").log))
    thread.start()
    thread.join()
    assert [run_in(sandbox, "print(LOADED_IN)").log] == logs


def test_nothing_grows_with_the_number_of_jobs(make_process_sandbox):
    sandbox = make_process_sandbox()
    parent = psutil.Process(int(run_in(sandbox, "print(LOADED_IN)").log))

    def after(jobs):
        for number in range(jobs):
            run_in(sandbox, "print('x' * 50_000)\n(request.out / 'a').touch()", files={"data": bytes(100_000 + number)})
        return [(each.num_fds(), each.memory_info().rss) for each in (parent, parent.parent())]

    for (descriptors, memory), (later_descriptors, later_memory) in zip(after(20), after(100), strict=True):
        assert later_descriptors <= descriptors + 2  # It may be forking the next job's process.
        # A heap may grow by a huge page or two. These jobs moved 15 MB.
        assert later_memory < memory + (5 << 20)


def test_a_job_gets_the_toolchains_variables_and_no_secrets(make_process_sandbox, monkeypatch):
    needed = {"ASCEND_HOME_PATH": "/cann", "LD_LIBRARY_PATH": "/cann/lib64", "CXX": "clang++", "TL_ROOT": "/tl"}
    secret = {
        "NPUQ_REDIS_URL": "redis://:hush@redis",
        "AWS_ACCESS": "hush",
        "ASCEND_API_TOKEN": "hush",
        "PIP_INDEX_URL": "https://ann:hush@packages.example/simple",
    }
    for name, value in (needed | secret).items():
        monkeypatch.setenv(name, value)
    ran = run_in(make_process_sandbox("npu", device=NPU), "os.system('env; cat /proc/self/environ')", kind="npu")
    assert "hush" not in ran.log
    expected = needed | {"ASCEND_RT_VISIBLE_DEVICES": "2", "PYTORCH_HAL_BASED_NPU_CHECK": "1", "OMP_NUM_THREADS": "1"}
    assert {f"{name}={value}" for name, value in expected.items()} <= set(ran.log.splitlines())


def test_a_sandbox_without_a_device_rehearses_into_the_devices_cache(make_process_sandbox):
    source = "print(KIND, os.environ.get('TORCH_DEVICE_BACKEND_AUTOLOAD'), request.cache)"
    *rehearsal, cache = run_in(make_process_sandbox("npu"), source, kind="npu", mode="rehearse").log.split()
    assert rehearsal == ["rehearsal", "0"]
    assert run_in(make_process_sandbox("npu", device=NPU), source, kind="npu").log.split() == ["npu", "None", cache]


@pytest.mark.parametrize(("source", "suspect"), [("", False), ("reporter.send('suspect')", True), ("os.abort()", True)])
def test_a_device_is_suspect_after_a_fault_or_a_job_cut_short(make_process_sandbox, source, suspect):
    assert run_in(make_process_sandbox("npu", device=NPU), source, kind="npu").suspect is suspect


def test_a_runner_of_another_protocol_is_refused_by_name(make_process_sandbox, monkeypatch):
    monkeypatch.setattr(protocol, "VERSION", 99)
    ran = run_in(make_process_sandbox(), "pass")
    assert (ran.verdict, ran.sandbox_failed) == ("service_error", True)
    assert "The worker speaks protocol 99" in repr(ran)
