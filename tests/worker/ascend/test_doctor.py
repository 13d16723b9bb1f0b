import pytest

from npuq_pool.settings import Settings
from npuq_worker.doctor.examination import check_permissions, check_redis
from npuq_worker.doctor.stack import check_stack

SOUND = {"cann": "9.0.0", "bisheng": "clang 15", "torch": "2.9.0+cpu", "torch_npu": "2.9.0.post2"}


def statuses(report):
    assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
    return {(check["device"], check["name"]): check["status"] for check in report["checks"]}


@pytest.fixture
def doctor(lone_cli, ascend_host, npu_smi):
    settings = {"NPUQ_MAINLINE_PYTHON": ascend_host.python, "NPUQ_EMULATOR_SLOTS": "0", "NPUQ_SANDBOX": "process"}
    return lambda **more: lone_cli.json("doctor", code=1, PATH=npu_smi.search_path, **settings | more)


def test_each_device_is_examined_through_the_real_path(doctor, ascend_host, npu_smi):
    npu_smi.show("950", {"id": 0}, {"id": 1}, {"id": 2, "pids": [4242]}, {"id": 3, "health": "Critical"})
    ascend_host.script(miscomputing=[1])
    report = doctor()
    found = statuses(report)
    assert [device["name"] for device in report["devices"]] == ["npu0", "npu1", "npu2", "npu3"]
    trials = [f"{kernel} kernel, {start}" for kernel in ("good", "bad") for start in ("forked", "cold")]
    assert {found["npu0", name] for name in ("cann", "compiler", "pairing", "probe", *trials)} == {"ok"}
    assert (found["npu1", "probe"], found["npu2", "probe"], found["npu3", "health"]) == ("failed", "warning", "failed")
    assert (found[None, "driver"], report["ok"]) == ("ok", False)
    assert {entry["device"] for entry in ascend_host.journal("launch")} == {0}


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
    ],
)
def test_versions_must_belong_together(change, expected):
    assert {each.name: each.status for each in check_stack(SOUND | change) if each.status != "ok"} == expected


def test_both_device_nodes_are_needed(tmp_path):
    (tmp_path / "davinci0").touch()
    assert "davinci_manager does not exist" in check_permissions(tmp_path / "davinci0").detail
    (tmp_path / "davinci_manager").touch()
    assert check_permissions(tmp_path / "davinci0").status == "ok"


def test_redis_is_tried_with_its_password(redis_server):
    forgetful = check_redis(Settings(redis_url=redis_server.url))
    assert (forgetful.status, "appendonly" in forgetful.remedy) == ("warning", True)
    refused = check_redis(Settings(redis_url=redis_server.url.replace(redis_server.password, "wrong")))
    assert (refused.status, "password" in refused.detail) == ("failed", True)
