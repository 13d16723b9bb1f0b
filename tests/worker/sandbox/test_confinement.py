"""What a job in the process sandbox cannot reach. Each secret here is made up, and lies in the test's own folder."""

import os

import pytest

from npuq_base.protocol import Confinement
from npuq_worker.sandbox.process import obstacle_to_landlock
from tests.support.helpers import wait_until
from tests.support.runner_fixtures import run_in

pytestmark = pytest.mark.skipif(bool(obstacle_to_landlock()), reason="this kernel lacks Landlock")


def is_refused(sandbox, statement, **settings):
    ran = run_in(
        sandbox, f"try: {statement}\nexcept PermissionError: print('refused')\nelse: print('done')", **settings
    )
    assert ran.log in ("refused\n", "done\n"), ran
    return ran.log == "refused\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home/notes", "home/tools/bin/tool", "home/tools/npuq/config/login.json", "home/tools/lib", "data/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("made up")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NPUQ_HOME", str(tmp_path / "home/tools/npuq"))
    return tmp_path / "home"


def test_it_reads_the_toolchain_and_nothing_else_of_the_home(make_process_sandbox, home):
    sandbox = make_process_sandbox(environment={"ASCEND_WORK_PATH": str(home), "ASCEND_HOME_PATH": str(home / "tools")})
    names = ["notes", "tools/npuq/config/login.json", "tools/bin/tool", "tools/lib"]
    assert [is_refused(sandbox, f"open({str(home / name)!r})") for name in names] == [True, True, False, False]
    for statement in (
        f"os.listdir({str(home)!r})",
        f"open({str(home / 'tools/lib')!r}, 'a')",
        "open(os.__file__, 'a')",
    ):
        assert is_refused(sandbox, statement)


def test_it_writes_its_own_folders(make_process_sandbox, tmp_path):
    sandbox = make_process_sandbox()
    assert is_refused(sandbox, f"open({str(tmp_path / 'left')!r}, 'w')")
    assert not is_refused(sandbox, "(request.cache / 'a').touch(); os.mkdir('d'); os.rename('job.py', 'd/job.py')")
    assert not is_refused(sandbox, "import multiprocessing, tempfile; tempfile.mkstemp(); multiprocessing.Lock()")


def test_a_setting_grants_more_but_never_a_secret(make_process_sandbox, home, tmp_path):
    sandbox = make_process_sandbox(confinement=Confinement(readable=[str(home)], writable=[str(tmp_path / "data")]))
    assert not is_refused(sandbox, f"open({str(home / 'notes')!r}); open({str(tmp_path / 'data/y')!r}, 'w')")
    assert is_refused(sandbox, f"open({str(home / 'notes')!r}, 'a')")
    assert is_refused(sandbox, f"open({str(home / 'tools/npuq/config/login.json')!r})")


def test_it_reaches_neither_another_users_cache_nor_the_processes_above_it(make_process_sandbox):
    sandbox = make_process_sandbox()
    theirs = run_in(sandbox, "(request.cache / 'a').touch(); print(request.cache / 'a', end='')", user="ann").log
    assert [is_refused(sandbox, f"open({theirs!r})", user=user) for user in ("ann", "bob")] == [False, True]
    for pid in (os.getpid(), "{os.getppid()}"):
        assert is_refused(sandbox, f"open(f'/proc/{pid}/environ').read()")
        assert is_refused(sandbox, f"open(f'/proc/{pid}/mem')")


def test_it_cannot_read_a_job_that_runs_beside_it(bench):
    bench.start(emulator_slots=2)
    other = bench.submit("import time; print(request.root, flush=True); time.sleep(600)")
    folder = bench.wait_for_output(other, "\n").strip()
    reader = bench.submit(f"open({folder + '/job.py'!r})")
    bench.result(reader)
    assert "PermissionError" in bench.store.jobs.log(reader)[0]
    bench.store.jobs.cancel(other, "ann")


def test_a_worker_says_when_it_does_not_confine(bench, web):
    bench.start("open", job_landlock=0)
    wait_until(lambda: "Jobs are not confined here:</b> NPUQ_JOB_LANDLOCK is off" in web.ada.get("/pool").text)


def test_a_script_is_told_what_it_may_open(run_job, tmp_path):
    assert "NPUQ_JOB_WRITABLE" in run_job(f"open({str(tmp_path / 'x')!r}, 'w')").summary
