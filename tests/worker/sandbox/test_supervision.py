"""However a job ends, it gets the right verdict and its output so far, and the sandbox takes the next one."""

import uuid

import psutil
import pytest

from npuq_worker.sandbox import Limits
from npuq_worker.stages import Observer, execute
from tests.support.runner_fixtures import make_task, run_in
from tests.support.sandbox_fixtures import SMALL


@pytest.fixture
def sandbox(make_sandbox):
    sandbox = make_sandbox()
    parent = run_in(sandbox, "print(LOADED_IN, os.stat('/proc/self/ns/pid').st_ino)").log
    yield sandbox
    assert run_in(sandbox, "print(LOADED_IN, os.stat('/proc/self/ns/pid').st_ino)").log == parent


def place(ran, code):
    finding = ran.finding(code)
    return finding.file, finding.line, finding.source


def test_a_timeout_names_the_line(sandbox):
    ran = run_in(sandbox, "import time\nprint('so far', end='')\ntime.sleep(600)", timeout=1.5)
    assert (ran.verdict, ran.log) == ("timeout", "so far")
    assert place(ran, "timeout") == ("job.py", 3, "time.sleep(600)")
    assert "1.5 s" in ran.summary


def test_a_job_that_ignores_sigterm_is_killed_and_still_names_the_line(sandbox):
    source = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\ntime.sleep(600)"
    ran = run_in(sandbox, source, timeout=1.5)
    assert ran.verdict == "timeout"
    assert ran.finding("timeout").line == 3


def test_a_job_that_blocks_every_signal_is_killed(sandbox):
    source = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print("deaf")
        os.kill(os.getpid(), signal.SIGSTOP)
    """
    assert run_in(sandbox, source, stop_at="deaf").verdict == "cancelled"


def test_a_cancelled_job_may_clear_up_but_not_pass(make_sandbox):
    source = """
        import signal, time
        def leave(*_):
            print("cleared up")
            reporter.send("check", check={"passed": True})
            finish("passed")
            os._exit(0)
        signal.signal(signal.SIGTERM, leave)
        print("waiting")
        while True:
            time.sleep(0.05)
    """
    patient = make_sandbox(limits=Limits(grace_seconds=60))
    ran = run_in(patient, source, stop_at="waiting\n")
    assert (ran.verdict, ran.log) == ("cancelled", "waiting\ncleared up\n")


@pytest.mark.parametrize("name", ["job.py", "内核 测试.py", "café.py"])
def test_a_segfault_names_the_line(sandbox, name):
    source = b"\xef\xbb\xbfimport ctypes\r\nprint('so far')\r\nctypes.string_at(0)  # \xe5\xb4\xa9\r\n"
    ran = run_in(sandbox, {name: source})
    assert (ran.verdict, ran.log) == ("runtime_error", "so far\n")
    assert "SIGSEGV" in ran.summary
    assert place(ran, "crash") == (name, 3, "ctypes.string_at(0)  # 崩")


def test_a_crash_is_blamed_on_the_thread_that_crashed(sandbox):
    source = """
        import threading
        def work():
            os.abort()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """
    assert run_in(sandbox, source).finding("crash").line == 3


@pytest.mark.parametrize("status", [0, 3])
def test_os_exit_is_an_error_whatever_its_status(sandbox, status):
    ran = run_in(sandbox, f"reporter.send('check', check={{'passed': True}})\nprint('so far')\nos._exit({status})")
    assert (ran.verdict, ran.log, len(ran.checks)) == ("runtime_error", "so far\n", 1)
    assert f"status {status}" in ran.summary
    assert ran.finding("abrupt_exit").line == 3


def test_a_crash_while_compiling_is_a_compile_error(sandbox):
    assert run_in(sandbox, "reporter.stage('compiling')\nos.abort()").verdict == "compile_error"
    after = "reporter.stage('compiling')\nreporter.stage('running')\nos.abort()"
    assert run_in(sandbox, after).verdict == "runtime_error"


def test_a_crash_in_a_test_names_the_test(sandbox):
    source = """
        reporter.send("test_started", name="t.py::first")
        reporter.send("test", test={"name": "t.py::first", "outcome": "passed"})
        reporter.send("test_started", name="t.py::second")
        os.abort()
    """
    ran = run_in(sandbox, source)
    assert [(test.name, test.outcome) for test in ran.tests] == [("t.py::first", "passed"), ("t.py::second", "crashed")]
    assert "t.py::second" in ran.summary


def test_endless_output_times_out_with_a_bounded_log(sandbox):
    ran = run_in(sandbox, "print('first')\nwhile True:\n    print('x' * 9999)", timeout=1.5)
    assert ran.verdict == "timeout"
    assert ran.log.startswith("first\n")
    assert SMALL.log_bytes * 0.98 < len(ran.log.encode()) <= SMALL.log_bytes


def test_a_long_log_keeps_its_head_and_tail(sandbox):
    ran = run_in(sandbox, "print('first')\nprint('汉' * 1_000_000)\nprint('last')")
    assert ran.verdict == "unverified"
    assert ran.log.startswith("first\n汉")
    assert ran.log.endswith("汉\nlast\n")
    assert "bytes left out" in ran.log
    assert "\ufffd" not in ran.log


def test_output_of_every_origin_arrives_readable_and_in_order(sandbox):
    source = """
        import ctypes, sys
        os.write(1, b"caf\\xe9\\n")
        os.write(2, "汉".encode()[:1])
        os.write(2, "汉\\n".encode()[1:])
        os.system("echo shell > /dev/stderr")
        ctypes.CDLL(None).printf(b"from C")
    """
    assert run_in(sandbox, source).log == "caf\\xe9\n汉\nshell\nfrom C"


def test_a_job_has_no_input(sandbox):
    assert run_in(sandbox, "import sys\nprint(repr(sys.stdin.read()))").log == "''\n"


@pytest.mark.parametrize("ending", ["", "os.abort()", "time.sleep(600)"])
def test_runaway_children_die_with_the_job(sandbox, ending):
    mark = uuid.uuid4().hex
    source = f"""
        import subprocess, time
        loop = "trap '' TERM HUP; echo up; while :; do sleep 600; done"
        for command in (["sh", "-c", loop, "{mark}"], ["setsid", "-f", "sh", "-c", loop, "{mark}"]):
            child = subprocess.Popen(command, stdout=subprocess.PIPE)
            child.stdout.readline()
        print("both run")
        {ending}
    """
    ran = run_in(sandbox, source, stop_at="both run" if "sleep" in ending else None)
    assert "both run" in ran.log
    assert not [process for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or [])]


def test_a_job_that_holds_too_much_memory_is_out_of_memory(sandbox):
    source = "import time\nheld = b'x' * (270 << 20); time.sleep(600)"
    ran = run_in(sandbox, source)
    assert ran.verdict == "out_of_memory"
    assert "256 MiB" in ran.summary


def test_memory_that_forks_share_counts_once(sandbox):
    source = """
        import time
        held = b"x" * (100 << 20)
        for _ in range(4):
            if os.fork() == 0:
                time.sleep(600)
        time.sleep(1)
    """
    assert run_in(sandbox, source).verdict == "unverified"


def test_too_many_processes_end_the_job(sandbox):
    source = "import subprocess, time\nall = [subprocess.Popen(['sleep', '600']) for _ in range(40)]\ntime.sleep(600)"
    ran = run_in(sandbox, source)
    assert (ran.verdict, ran.codes) == ("runtime_error", ["process_limit"])


def test_killing_a_jobs_survivors_spares_the_next_jobs_process(sandbox):
    source = "import subprocess\nprint(LOADED_IN)\nfor _ in range(4):\n    subprocess.Popen(['sleep', '600'])"
    assert len({run_in(sandbox, source).log for _ in range(25)}) == 1


def test_too_many_events_end_the_job(sandbox):
    source = """
        for _ in range(200):
            reporter.send("check", check={"passed": True, "message": "x" * 100_000})
        finish("passed")
    """
    ran = run_in(sandbox, source)
    assert ran.verdict == "runtime_error"
    assert "event_limit" in ran.codes


def test_an_observer_that_raises_leaves_no_process(make_process_sandbox):
    class Broken(Observer):
        def output(self, text):
            raise LookupError(int(text))

    sandbox = make_process_sandbox()
    with pytest.raises(LookupError) as raised:
        execute(sandbox, make_task("import time\nos.write(1, b'%d' % os.getpid())\ntime.sleep(600)"), Broken())
    assert not psutil.pid_exists(raised.value.args[0])
    assert run_in(sandbox, "print('ready')").log == "ready\n"
