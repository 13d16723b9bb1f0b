"""The code for real NPUs, through the real torch_npu: faults and probes."""

import pytest

from tests.runner.scripts import CHECK, line_of, with_add
from tests.support.runner_fixtures import run_in


@pytest.mark.parametrize(
    ("error", "verdict", "code"), [(507015, "runtime_error", "core_exception"), (507034, "timeout", "core_timeout")]
)
def test_a_fault_is_explained_at_the_launch_that_caused_it(npu, error, verdict, code):
    npu.script(fault=error)
    source = with_add("c = build()(a, b)\n", "torch.testing.assert_close(c, a + b)")
    job = npu.run(source)
    assert (job.verdict, job.suspect) == (verdict, True), job
    finding = job.finding(code)
    assert finding.line == line_of("c = build", source)
    assert f"Its code is {error}." in finding.message
    assert finding.message.endswith("The last kernel launched was `add`.")
    assert f"retCode={error}".encode() in job.files["plog.txt"]


def test_a_sound_job_is_not_suspect_and_has_no_plog(npu):
    job = npu.run(with_add(CHECK, "print('NPU function error: error code is 507054')"))
    assert (job.verdict, job.suspect, list(job.files)) == ("passed", False, ["add.cpp"]), job


@pytest.mark.parametrize(
    ("launch", "after"),
    [
        (10, "add = build()\nfor _ in range(9): add(a, b)"),
        (2, "try: build()(b, a)\nexcept RuntimeError: pass"),
        (3, ""),
    ],
    ids=["never waited for", "swallowed", "while being timed"],
)
def test_a_fault_after_the_last_check_is_no_pass(npu, launch, after):
    npu.script(fault=507035, fault_at_launch=launch)
    job = npu.run(with_add(CHECK, after))
    assert [check.passed for check in job.checks] == [True]
    assert (job.verdict, job.suspect) == ("runtime_error", True), job
    assert "core_exception" in job.codes


def test_a_fault_is_noticed_in_a_job_that_fails_for_another_reason(npu):
    npu.script(fault=507035, fault_at_launch=9)
    job = npu.run(with_add("add = build()\nfor _ in range(9): add(a, b)\nraise ValueError"))
    assert (job.codes, job.suspect) == (["exception", "core_exception"], True), job


def test_a_faulty_memory_is_not_the_users_fault(npu):
    npu.script(fault=507054)
    job = npu.run(with_add())
    assert (job.verdict, job.suspect, job.finding("device_memory_error").line) == ("service_error", True, None)


@pytest.mark.parametrize(
    ("error", "reason", "code", "words"),
    [
        (507053, "device mem error", "device_memory_error", "memory is faulty"),
        (507054, "hbm Multi-bit ECC error", "device_memory_error", "memory is faulty"),
        (507055, "suspect device mem error", "device_memory_error", "suspects its own memory"),
        (507056, "link error", "device_error", "one of its links"),
        (507057, "suspect remote error", "device_error", "one of its links"),
        (107022, "device task abort", "device_lost", "stopped from outside"),
        (507010, "lost heartbeat", "device_lost", "stopped answering"),
    ],
)
def test_a_fault_from_the_task_queue_is_the_hosts_though_it_has_no_number(npu, error, reason, code, words):
    npu.script(fault=error, failing_operator="Add", complaint=f"execute failed, reason=[{reason}]")
    job = npu.run(with_add("(a + b).cpu()"))
    assert (job.verdict, job.suspect, job.finding(code).line) == ("service_error", True, None), job
    assert words in job.summary
    assert f"retCode={error}".encode() in job.files["plog.txt"]


def test_a_bad_call_to_an_operator_is_the_scripts_fault_in_canns_words(npu):
    complaint = "EZ9999: [PID: 7] 2026-01-02-03:04:05.678.901 The mask has the wrong shape.[FUNC:Check][LINE:9]"
    npu.script(fault=561103, failing_operator="Add", complaint=complaint)
    source = with_add("(a + b).cpu()")
    job = npu.run(source)
    finding = job.finding("operator_argument")
    assert (job.verdict, finding.line) == ("runtime_error", line_of("(a + b).cpu()", source)), job
    assert finding.message.endswith("It says: The mask has the wrong shape.")


def test_a_script_cannot_take_the_hosts_fault_upon_itself(npu):
    npu.script(fault=507054, failing_operator="Add")
    job = npu.run(with_add("try: (a + b).cpu()\nexcept RuntimeError: pass\nraise SystemExit('no sum')"))
    assert (job.verdict, job.suspect) == ("service_error", True), job


def test_a_kernels_exception_from_the_task_queue_is_known_by_its_reason(npu):
    npu.script(fault=507015, failing_operator="Add", complaint="execute failed, reason=[aicore exception]")
    job = npu.run(with_add())
    assert (job.verdict, job.suspect, job.codes) == ("runtime_error", True, ["core_exception"]), job


def test_no_job_gets_the_plog_of_another(npu):
    for error in (507015, 507035):
        npu.script(fault=error)
        assert npu.run(with_add()).files["plog.txt"].count(b"retCode") == 1


@pytest.mark.parametrize("script", ["assert torch.npu.is_available()", "import tilelang; print('compiling')"])
def test_a_held_card_ends_the_job_before_its_script_runs(ascend_host, script):
    ascend_host.script(held=[0])
    with ascend_host.sandbox(0) as sandbox:
        job = run_in(sandbox, f"import torch, torch_npu\n{script}", kind="npu")
    assert (job.verdict, job.suspect, job.codes) == ("service_error", True, ["device_unavailable"]), job
    assert "compiling" not in job.log


def test_a_device_that_does_not_start_is_not_the_users_fault(npu):
    npu.script(broken=[0])
    job = npu.run(with_add())
    assert (job.verdict, job.suspect, job.codes) == ("service_error", True, ["device_unavailable"]), job


def test_asking_for_a_second_device_is(npu):
    job = npu.run("import torch, torch_npu\ntorch.npu.set_device(3)")
    assert (job.verdict, job.suspect, job.finding("no_such_device").line) == ("runtime_error", False, 2), job


def test_a_fault_spoils_only_the_process_it_happened_in(npu):
    npu.script(fault=507015)
    assert npu.run(with_add()).suspect
    probe = npu.run({}, mode="probe", soc="Ascend950PR")
    assert (probe.verdict, probe.ran_on.soc) == ("passed", "Ascend950PR_9589"), probe
    first, second = npu.journal("init")
    assert first["pid"] != second["pid"]


def test_a_job_that_never_uses_the_device_never_starts_it(npu):
    assert npu.run("import torch_npu, tilelang").verdict == "unverified"
    assert not npu.journal("init")
