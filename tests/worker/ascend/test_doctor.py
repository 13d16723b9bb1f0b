import json
import sys
import zipfile

import pytest

from npuq_pool.settings import Settings
from npuq_worker.doctor.examination import check_permissions, check_redis
from npuq_worker.doctor.stack import check_stack

SOUND = {"cann": "9.0.0", "bisheng": "clang 15", "torch": "2.9.0+cpu", "torch_npu": "2.9.0.post2"}


def statuses(report):
    assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
    return {(check["device"], check["name"]): check["status"] for check in report["checks"]}


@pytest.fixture
def doctor(lone_cli, npu_smi):
    settings = {"NPUQ_MAINLINE_PYTHON": sys.executable, "NPUQ_EMULATOR_SLOTS": "0", "NPUQ_SANDBOX": "process"}
    return lambda *words, **more: lone_cli.json("doctor", *words, code=1, PATH=npu_smi.search_path, **settings | more)


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_each_device_is_examined_through_the_real_path(doctor, ascend_host, npu_smi, tmp_path):
    npu_smi.show("950", {"id": 0}, {"id": 1}, {"id": 2, "pids": [4242]}, {"id": 3, "health": "Critical"})
    ascend_host.script(miscomputing=[1])
    report = doctor("--report", "host.zip", **ascend_host.variables)
    found = statuses(report)
    assert [device["name"] for device in report["devices"]] == ["npu0", "npu1", "npu2", "npu3"]
    trials = [f"{kernel} kernel, {start}" for kernel in ("good", "bad") for start in ("forked", "cold")]
    assert {found["npu0", name] for name in ("cann", "compiler", "pairing", "probe", *trials)} == {"ok"}
    assert (found["npu1", "probe"], found["npu2", "probe"], found["npu3", "health"]) == ("failed", "warning", "failed")
    assert (found[None, "driver"], report["ok"]) == ("ok", False)
    assert {entry["device"] for entry in ascend_host.journal("launch")} == {0}
    files = unzipped(tmp_path / "host.zip")
    assert "wrong answer" in files["npu1/probe/outcome.json"]
    assert "Mismatched elements" in files["npu0/bad-kernel-cold/log.txt"]
    assert "difference_kernel" in files["npu0/good-kernel-forked/difference.cpp"]


def test_unknown_health_is_named(doctor, npu_smi):
    npu_smi.show("950", {"id": 0, "health": "UNKNOWN"})
    assert doctor()["checks"][-1]["detail"] == "npu-smi gives its health as UNKNOWN: it is absent, or has not started."


@pytest.mark.parametrize(("policy", "status"), [("UNION_POLICY", "warning"), ("INDEP_POLICY", "ok"), ("?", "warning")])
def test_an_a3s_multi_die_policy_is_read(doctor, npu_smi, policy, status):
    npu_smi.show("a3", {"id": 0}, policy=policy)
    (check,) = (check for check in doctor()["checks"] if check["name"] == "multi-die policy")
    assert check["status"] == status
    assert status == "ok" or "npu-smi set -t multi-die-policy -d 1" in check["remedy"]


def test_the_archive_has_npu_smis_own_words_and_no_secret(doctor, npu_smi, tmp_path):
    secrets = {
        "NPUQ_REDIS_URL": f"unix://:s%C3%A9same-one@{tmp_path}/none",
        "PIP_INDEX_URL": "https://ann:sesame-two@index.invalid/simple",
        "HCCL_TOKEN": 'sesame-"three"',
        "LICENCE": "sesame-four",
    }
    npu_smi.show("950", error=f"ret is -8005 {' '.join(secrets.values())} sésame-one sesame-two")
    doctor("--report", "host.zip", NPUQ_JOB_VARIABLES="LICENCE", ASCEND_GLOBAL_LOG_LEVEL="1", **secrets)
    files = unzipped(tmp_path / "host.zip")
    assert files["npu-smi/info.txt"].startswith("ret is -8005 [secret]")
    assert "-8005" in files["report.json"]
    assert json.loads(files["host.json"])["environment"]["ASCEND_GLOBAL_LOG_LEVEL"] == "1"
    assert not [name for name, text in files.items() if "same-" in text]


def test_an_archive_that_cannot_be_written_is_refused_before_any_trial(lone_cli):
    lone_cli.write("notes", "mine")
    assert "not a folder" in lone_cli("doctor", "--report", "notes/host.zip", code=2).stderr
    assert "that npuq wrote" in lone_cli("doctor", "--report", "notes", code=2).stderr


def test_a_chip_without_its_toolchain_names_the_setting(doctor, npu_smi):
    npu_smi.show("a2", {"id": 0})
    assert doctor()["checks"][-1]["remedy"] == "Name one in NPUQ_ADAPTER_PYTHON."


def test_a_driver_that_does_not_answer_is_quoted(doctor, npu_smi):
    npu_smi.show("950", error="dcmi module initialize failed. ret is -8005")
    report = doctor()
    assert statuses(report)[None, "driver"] == "failed"
    assert "-8005" in report["checks"][-1]["detail"]


def test_an_absent_docker_is_a_failure(doctor, tmp_path):
    report = doctor(NPUQ_SANDBOX="docker", NPUQ_EMULATOR_IMAGE="runner", DOCKER_HOST=f"unix://{tmp_path}/none")
    assert statuses(report)[None, "sandbox"] == "failed"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"cann": "9.3.0", "torch": "2.13.0", "torch_npu": "2.13.0"}, {}),
        ({"cann": ""}, {"cann": "failed"}),
        ({"cann": "8.0.RC3"}, {"cann": "failed"}),
        ({"bisheng": ""}, {"compiler": "failed"}),
        ({"torch": "2.7.1"}, {"pairing": "failed"}),
        ({"torch": "2.1.0", "torch_npu": "2.1.0.post8"}, {"pairing": "failed"}),
        ({"cann": "9.1.0"}, {"pairing": "warning"}),
        ({"cann": "9.1.0", "torch_npu": "2.9.0.post6"}, {}),
        ({"cann": "9.1.1", "torch_npu": "2.9.0.post8"}, {}),
        ({"cann": "9.0.0", "torch": "2.10.0", "torch_npu": "2.10.0"}, {}),
        ({"cann": "9.2.0", "torch": "2.12.0", "torch_npu": "2.12.0.post3"}, {}),
        ({"cann": "9.2.0", "torch": "2.12.0", "torch_npu": "2.12.0"}, {"pairing": "warning"}),
        ({"cann": "8.5.0", "torch_npu": "2.9.0.post6"}, {"pairing": "warning"}),
        ({"torch": "2.7.1", "torch_npu": "2.7.1.post4"}, {}),
    ],
)
def test_versions_must_belong_together(change, expected):
    assert {
        each.name: each.status for each in check_stack(SOUND | change, "adapter") if each.status != "ok"
    } == expected


@pytest.mark.parametrize(("cann", "status"), [("9.1.1", "failed"), ("9.2.0", "ok")])
def test_mainline_needs_a_later_cann(cann, status):
    assert next(check_stack(SOUND | {"cann": cann}, "mainline")).status == status


def test_both_device_nodes_are_needed(tmp_path):
    (tmp_path / "davinci0").touch()
    assert "davinci_manager does not exist" in check_permissions(tmp_path / "davinci0").detail
    (tmp_path / "davinci_manager").touch()
    assert check_permissions(tmp_path / "davinci0").status == "ok"


def test_redis_is_tried_with_its_password(redis_server):
    forgetful = check_redis(Settings(redis_url=redis_server.admin_url))
    assert (forgetful.status, "appendonly" in forgetful.remedy) == ("warning", True)
    refused = check_redis(Settings(redis_url=redis_server.url.replace(redis_server.password, "wrong")))
    assert (refused.status, "password" in refused.detail) == ("failed", True)
