import sys

import pytest

from npuq.errors import InvalidJob
from npuq_pool.settings import Settings
from npuq_worker.ascend.discovery import node_number
from npuq_worker.cpus import count_cpus
from npuq_worker.host import Host


@pytest.fixture
def make_host(npu_smi, monkeypatch):
    monkeypatch.setenv("PATH", npu_smi.search_path)
    return lambda **settings: Host(Settings(**{"sandbox": "process", "adapter_python": sys.executable} | settings))


def test_each_chip_is_a_device_and_its_ids_stay_distinct(npu_smi, make_host):
    npu_smi.show("a3", {"id": 4}, {"id": 5}, {"id": 7})
    host = make_host(devices="5,7", emulator_slots=0)
    assert [(d.name, d.family, d.card, d.chip, d.physical_id, d.logical_id) for d in host.devices] == [
        ("npu5", "a3", 2, 1, 5, 1),
        ("npu7", "a3", 3, 1, 7, 2),
    ]
    npu = host.sandbox("adapter", "npu7").spec.device
    assert (npu.node, npu.logical_id) == ("/dev/davinci7", 2)
    assert host.sandbox("adapter").spec.device is None


def test_a_host_places_jobs_as_a_pool_does(npu_smi, make_host):
    npu_smi.show("a2", {"id": 0})
    host = make_host()
    assert [(each.kind, each.toolchain) for each in host.place("auto", None)] == [("npu", "adapter")]
    assert [(each.kind, each.toolchain) for each in host.place("cpu", None)] == [("cpu", "emulator")]
    with pytest.raises(InvalidJob, match=r"This machine has 1 x Ascend910B3.*--device emulator"):
        host.place("auto", "mainline")
    assert make_host(devices="none").place("auto", "mainline")[0].kind == "emulator"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"devices": "0,3"}, "names npu3, but this host has npu0"),
        ({"mainline_python": "/no/python"}, "NPUQ_MAINLINE_PYTHON is /no/python"),
        ({"sandbox": "docker"}, "NPUQ_MAINLINE_IMAGE.*NPUQ_SANDBOX=process"),
    ],
)
def test_a_bad_host_setting_is_named(make_host, settings, words):
    with pytest.raises(InvalidJob, match=words):
        make_host(**settings)


def test_a_broken_driver_is_never_replaced_by_the_emulator_in_silence(npu_smi, make_host):
    npu_smi.show("950", error="dcmi module initialize failed. ret is -8005")
    with pytest.raises(InvalidJob, match=r"(?s)-8005.*NPUQ_DEVICES=none"):
        make_host()


def test_a_950_in_a_pod_has_the_hosts_number_and_its_own_id(npu_smi, make_host, monkeypatch):
    npu_smi.show("950", {"id": 3, "logical": 0})
    monkeypatch.setenv("ASCEND_VISIBLE_DEVICES", "3")
    host = make_host(emulator_slots=0, mainline_python=sys.executable)
    npu = host.sandbox("mainline", host.devices[0].name).spec.device
    assert (npu.node, npu.logical_id) == ("/dev/davinci3", 0)
    chips = list(host.survey().values())
    assert node_number(chips[0], chips, ["/dev/davinci5", "/dev/davinci_manager"]) == 5


def test_a_host_whose_chips_are_all_hidden_names_the_variable(npu_smi, make_host, monkeypatch):
    npu_smi.show("a2", {"id": 4})
    monkeypatch.setenv("ASCEND_VISIBLE_DEVICES", "6")
    with pytest.raises(InvalidJob, match="ASCEND_VISIBLE_DEVICES=6 hides them all"):
        make_host(emulator_slots=0).require_devices()


def test_a_chip_that_the_workers_environment_hides_is_not_offered(npu_smi, make_host, monkeypatch):
    npu_smi.show("a2", {"id": 4}, {"id": 5})
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    assert [device.name for device in make_host(emulator_slots=0).devices] == ["npu5"]
    with pytest.raises(InvalidJob, match="names npu4, but ASCEND_RT_VISIBLE_DEVICES leaves it out"):
        make_host(devices="4")


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/pod\n2:cpuset:/", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 192),
    ],
)
def test_cpus_are_counted_by_the_quota(tmp_path, monkeypatch, cgroup, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(192))
    for name, text in {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_cpus(tmp_path) == expected
