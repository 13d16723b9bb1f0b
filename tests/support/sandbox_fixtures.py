"""Sandboxes of both kinds, around the bare runner: they start at once, and a job can send any event it likes."""

import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from npuq_worker.sandbox import Limits, ProcessSandbox, Spec

CHECKOUT = Path(__file__).parents[2]
BARE_RUNNER = Path(__file__).parent / "bare_runner"
MIB = 1 << 20
SMALL = Limits(
    memory_bytes=256 * MIB,
    processes=32,
    threads=1,
    scratch_bytes=32 * MIB,
    cache_bytes=16 * MIB,
    log_bytes=64 << 10,
    event_bytes=8 * MIB,
    artifact_bytes=MIB,
    artifact_files=10,
    grace_seconds=0.5,
)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def docker(*arguments, **options):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.strip()


def bare_process_sandbox(cache, kind="emulator", *, limits=SMALL, environment=None, **spec):
    environment = {"PYTHONPATH": str(BARE_RUNNER)} | (environment or {})
    return ProcessSandbox(Spec(kind, limits=limits, environment=environment, **spec), cache=cache)


@pytest.fixture(scope="session")
def runner_image():
    arguments = [f"--build-arg={name}" for name in ("BASE_IMAGE", "WHEELS") if os.environ.get(name)]
    dockerfile = "deploy/docker/runner-cpu.Dockerfile"
    buildkit = os.environ | {"DOCKER_BUILDKIT": "1"}
    docker("build", "-t", "npuq-test-runner", "-f", dockerfile, *arguments, ".", cwd=CHECKOUT, env=buildkit)
    return "npuq-test-runner"


@pytest.fixture(scope="session")
def bare_image(runner_image, tmp_path_factory):
    context = tmp_path_factory.mktemp("bare-image")
    shutil.copy(BARE_RUNNER / "sitecustomize.py", context)
    (context / "Dockerfile").write_text(f"FROM {runner_image}\nCOPY sitecustomize.py /bare/\nENV PYTHONPATH=/bare\n")
    docker("build", "-t", "npuq-test-bare", context)
    return "npuq-test-bare"


@pytest.fixture
def make_docker_host():
    from npuq_worker.sandbox.docker import DockerHost

    hosts = []

    def make(worker=None, **options):
        hosts.append(DockerHost(worker or f"test-{uuid.uuid4().hex[:8]}", **options))
        return hosts[-1]

    yield make
    for host in hosts:
        host.remove_leftovers()
        docker("volume", "rm", "--force", host.cache_volume)


@pytest.fixture
def docker_host(make_docker_host):
    return make_docker_host()


@pytest.fixture
def make_container(bare_image, docker_host):
    from npuq_worker.sandbox.docker import DockerSandbox

    sandboxes = []

    def make(kind="emulator", *, limits=SMALL, host=docker_host, image=bare_image, **spec):
        sandboxes.append(DockerSandbox(Spec(kind, limits=limits, **spec), host=host, image=image))
        return sandboxes[-1]

    yield make
    for sandbox in sandboxes:
        sandbox.stop()


@pytest.fixture
def make_process_sandbox(tmp_path):
    sandboxes = []

    def make(*arguments, **options):
        sandboxes.append(bare_process_sandbox(tmp_path / "builds", *arguments, **options))
        return sandboxes[-1]

    yield make
    for sandbox in sandboxes:
        sandbox.stop()


@pytest.fixture(params=["make_process_sandbox", pytest.param("make_container", marks=pytest.mark.docker)])
def make_sandbox(request):
    """Runs the test once for each kind of sandbox."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared_bare_sandbox(tmp_path_factory):
    with bare_process_sandbox(tmp_path_factory.mktemp("builds"), limits=Limits()) as sandbox:
        yield sandbox
