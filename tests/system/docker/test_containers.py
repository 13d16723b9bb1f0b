"""The life of a sandbox's container, and what it is given of an Ascend host."""

import json
import os
import stat
import subprocess
import sys

import pytest

from npuq_worker.ascend import discovery
from npuq_worker.sandbox import Npu
from npuq_worker.stages import Observer, execute
from tests.support.helpers import CHECKOUT, wait_until
from tests.support.runner_fixtures import make_task, run_in
from tests.support.sandbox_fixtures import SMALL, containers, docker, inspect

pytestmark = pytest.mark.docker

DEVICE_GROUP = 1234


def test_a_container_is_confined_and_shares_no_path_with_the_host(make_container, docker_host):
    run_in(make_container(), "")
    (container,) = map(inspect, containers(docker_host.worker))
    config = container["HostConfig"]
    assert (config["Privileged"], config["ReadonlyRootfs"], config["NetworkMode"]) == (False, True, "none")
    assert config["CapDrop"] == ["ALL"]
    assert sorted(name.removeprefix("CAP_") for name in config["CapAdd"]) == ["SETGID", "SETUID"]
    assert config["Memory"] == SMALL.memory_bytes + SMALL.scratch_bytes
    assert not config["Devices"]
    assert [mount["Type"] for mount in container["Mounts"]] == ["volume"]


def test_a_container_that_died_while_idle_is_replaced_unnoticed(make_container, docker_host):
    sandbox = make_container()
    run_in(sandbox, "(request.cache / 'built').touch()")
    docker("kill", *containers(docker_host.worker))
    assert run_in(sandbox, "print(os.listdir(request.cache))").log == "['built']\n"
    assert len(containers(docker_host.worker)) == 1


def test_a_container_that_dies_under_a_job_is_no_fault_of_the_job(make_container, docker_host):
    class Killer(Observer):
        def output(self, text):
            docker("kill", *containers(docker_host.worker))

    sandbox = make_container()
    execution = execute(sandbox, make_task("import time\nos.write(1, b'running')\ntime.sleep(600)"), Killer())
    assert (execution.outcome.verdict, execution.sandbox_failed) == ("service_error", True)
    assert run_in(sandbox, "print('ready')").log == "ready\n"


def test_a_stopped_sandbox_has_no_container(make_container, docker_host):
    with make_container() as sandbox:
        run_in(sandbox, "")
        assert containers(docker_host.worker)
    assert not containers(docker_host.worker)


def test_a_container_goes_with_a_killed_worker(bare_image, docker_host):
    source = f"""
from npuq_worker.stages import Observer, execute
from npuq_worker.sandbox import SandboxSpec
from npuq_worker.sandbox.docker import DockerHost, DockerSandbox
from tests.support.runner_fixtures import make_task
class Printer(Observer):
    def output(self, text):
        print(text, flush=True)
sandbox = DockerSandbox(SandboxSpec("emulator"), host=DockerHost({docker_host.worker!r}), image={bare_image!r})
execute(sandbox, make_task("import time; print('running'); time.sleep(600)"), Printer())
"""
    with subprocess.Popen([sys.executable, "-c", source], cwd=CHECKOUT, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == b"running\n"
        assert containers(docker_host.worker)
        worker.kill()
    wait_until(lambda: not containers(docker_host.worker))


def test_a_restarted_worker_removes_its_own_leftovers_and_only_those(make_container, docker_host, make_docker_host):
    other = make_docker_host(f"{docker_host.worker}-2")
    for host in (docker_host, other):
        run_in(make_container(host=host), "")
    make_docker_host(docker_host.worker).remove_leftovers()
    assert (len(containers(docker_host.worker)), len(containers(other.worker))) == (0, 1)


@pytest.mark.parametrize("cold", [False, True])
def test_a_jobs_uid_has_a_name_a_home_and_its_own_torch_cache(make_container, cold):
    script = """
        import grp, pwd
        entry = pwd.getpwuid(os.getuid())
        assert entry.pw_name == os.environ["USER"] == grp.getgrgid(os.getgid()).gr_name != "root"
        assert os.path.samefile(entry.pw_dir, os.environ["HOME"])
        os.mkdir(os.environ["TORCHINDUCTOR_CACHE_DIR"])
        print("all there")
    """
    sandbox = make_container(cold=cold)
    assert [run_in(sandbox, script).log for _ in range(2)] == ["all there\n"] * 2


def test_a_missing_image_is_named(make_container):
    ran = run_in(make_container(image="npuq-test-no-such-image"), "")
    assert (ran.verdict, ran.sandbox_failed) == ("service_error", True)
    assert "npuq-test-no-such-image" in ran.summary
    assert "Build or pull" in ran.summary


@pytest.fixture
def ascend_host(make_docker_host, tmp_path):
    """A folder laid out like a host with two 950s, whose device nodes are all /dev/null's twins."""
    if os.geteuid() != 0:
        pytest.skip("only root can make device nodes")
    for folder in ("dev", "etc", "usr/lib64", "usr/local/bin", "usr/local/Ascend/driver"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("davinci4", "davinci5", "davinci_manager", "hisi_hdc", "ummu"):
        node = tmp_path / "dev" / name
        os.mknod(node, stat.S_IFCHR, os.makedev(1, 3))
        os.chown(node, 0, DEVICE_GROUP)
        node.chmod(0o660)
    driver = tmp_path / "usr/local/Ascend/driver"
    (driver / "version.info").write_text("Version=25.2.0\n")
    (driver / "chips.json").write_text(json.dumps({"family": "950", "chips": [{"id": 4}, {"id": 5}]}))
    (driver / "npu_smi.py").write_text((CHECKOUT / "tests/standins/npu_smi.py").read_text())
    program = tmp_path / "usr/local/bin/npu-smi"
    program.write_text('#!/bin/sh\ncd /usr/local/Ascend/driver && exec python3 npu_smi.py chips.json "$@"\n')
    program.chmod(0o755)
    return make_docker_host(root=str(tmp_path))


SURVEY = """
    from pathlib import Path
    nodes = sorted(node for pattern in ("davinci*", "hisi*", "devmm*", "u[mb]*") for node in Path("/dev").glob(pattern))
    print(*(node.name for node in nodes if node.open("r+b")))
    version = Path("/usr/local/Ascend/driver/version.info")
    print(version.read_text().strip(), bool(os.statvfs(version).f_flag & os.ST_RDONLY))
"""


def test_a_job_can_open_its_own_npu_and_sees_no_other(make_container, ascend_host):
    sandbox = make_container("npu", host=ascend_host, device=Npu(5, logical_id=1))
    assert run_in(sandbox, SURVEY, kind="npu").log == "davinci5 davinci_manager hisi_hdc ummu\nVersion=25.2.0 True\n"
    # A lone device is logical 0 in its container, so the host's id would name nothing.
    assert run_in(sandbox, "print(os.environ.get('ASCEND_RT_VISIBLE_DEVICES'))", kind="npu").log == "None\n"


def test_a_rehearsal_has_the_drivers_files_and_no_device(make_container, ascend_host):
    sandbox = make_container("npu", host=ascend_host)
    assert run_in(sandbox, SURVEY, kind="npu", mode="rehearse").log == "\nVersion=25.2.0 True\n"


@pytest.mark.parametrize(
    ("libraries", "mounted"),
    [("libnl-3.so.200 libc.so.6", ""), ("libnl-3.so.200 liburma.so.0 libc.so.6", "libnl-3.so.200 liburma.so.0")],
)
def test_only_a_host_on_unified_bus_lends_its_libraries(make_container, ascend_host, tmp_path, libraries, mounted):
    for name in libraries.split():
        (tmp_path / "usr/lib64" / name).touch()
    script = "import glob\nprint(*sorted(glob.glob('lib*', root_dir='/usr/lib64')))"
    sandbox = make_container("npu", host=ascend_host, device=Npu(5, logical_id=1))
    assert run_in(sandbox, script, kind="npu").log == f"{mounted}\n"


def test_devices_are_found_through_containers_that_do_not_last(ascend_host, bare_image, monkeypatch):
    # Not every engine may start a privileged container, and the stand-in npu-smi needs none.
    create, asked = ascend_host.create, []

    def create_unprivileged(image, command, host_config, **config):
        asked.append(host_config.pop("privileged", False))
        return create(image, command, host_config, **config)

    monkeypatch.setattr(ascend_host, "create", create_unprivileged)
    chips = discovery.Surveyor(lambda arguments: ascend_host.run_npu_smi(bare_image, arguments)).survey()
    assert [(chip.family, chip.physical_id) for chip in chips] == [("950", 4), ("950", 5)]
    assert asked == [False, True, True]  # The search for the driver's files, and npu-smi twice.
    assert {"/dev/davinci4", "/dev/davinci5"} <= ascend_host.device_nodes(bare_image)
    assert not containers(ascend_host.worker)


def test_the_ascend_runtime_is_left_to_add_the_device_where_it_is_installed(docker_host, bare_image, monkeypatch):
    monkeypatch.setattr(docker_host, "_has_ascend_runtime", True)
    access = docker_host.ascend_access(bare_image, Npu(5, logical_id=1))
    assert access == ({"runtime": "ascend"}, {"ASCEND_VISIBLE_DEVICES": "5"})
