"""Supervision, with torch, TileLang and the job flow in the forked process."""

import pytest


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [("ctypes.string_at(0)", "runtime_error"), ("os._exit(0)", "runtime_error"), ("time.sleep(600)", "timeout")],
)
def test_a_death_keeps_the_checks_so_far_and_names_the_line(run_job, statement, verdict):
    source = f"""
        import ctypes, os, time, torch
        torch.testing.assert_close(torch.ones(2) + 1, torch.full((2,), 2.0))
        print("so far")
        {statement}
    """
    ran = run_job(source, timeout=4 if verdict == "timeout" else 240)
    assert (ran.verdict, ran.log.splitlines()[0], len(ran.checks)) == (verdict, "so far", 1)
    assert (ran.findings[-1].file, ran.findings[-1].line) == ("job.py", 4)


def test_a_crash_under_pytest_names_the_test_and_the_line(run_job):
    source = """
        import ctypes
        def test_first():
            pass
        def test_second():
            ctypes.string_at(0)
    """
    ran = run_job({"test_it.py": source}, pytest=True)
    assert ran.verdict == "runtime_error"
    assert [test.outcome for test in ran.tests] == ["passed", "crashed"]
    assert "test_second" in ran.summary
    assert ran.finding("crash").line == 5


def test_a_forked_job_can_compute_on_several_threads(run_job):
    source = "import torch\ntorch.set_num_threads(2)\nprint((torch.ones(512, 512) @ torch.ones(512, 512)).max().item())"
    assert run_job(source).log == "512.0\n"


def test_the_emulator_passes_its_probe_when_forked(run_job, warm_sandbox):
    ran = run_job("", mode="probe")
    assert ran.verdict == "passed"
    assert ran.ran_on.versions["tilelang"]
    assert not warm_sandbox.cold
