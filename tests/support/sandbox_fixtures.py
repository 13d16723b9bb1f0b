"""Sandboxes of both kinds, around the bare runner: they start at once, and a job can send any event it likes."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from npuq_worker.sandbox.process import STRICTEST
from tests.support.helpers import CHECKOUT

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


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def docker(*arguments):
    return run("docker", *arguments)


def containers(worker):
    return docker("ps", "--all", "--quiet", "--filter", f"label=npuq.worker={worker}").split()


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def bare_process_sandbox(cache, kind="emulator", *, limits=SMALL, environment=None, confinement=STRICTEST, **spec):
    environment = {"PYTHONPATH": str(BARE_RUNNER)} | (environment or {})
    return ProcessSandbox(
        SandboxSpec(kind, limits=limits, environment=environment, **spec), cache=cache, confinement=confinement
    )


class Checkout:
    """A copy of what an operator would clone, so that `.env` and `certs` are not written into the real one."""

    def __init__(self, folder, project):
        self.folder, self.project = folder, project
        names = [".dockerignore", "README.md", "pyproject.toml", "docker-compose.yml", "docker-compose.worker.yml"]
        names += [
            "client",
            "pool",
            "service",
            "worker",
            "kernels",
            "deploy",
            "docs",
            *filter(None, [os.environ.get("WHEELS")]),
        ]
        for name in names:
            if (CHECKOUT / name).is_dir():
                shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(CHECKOUT / name, folder)

    def configure(self, **variables):
        with (self.folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def run(self, *command, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NPUQ_", "COMPOSE_"))}
        return run(*command, cwd=self.folder, env=inherited | {"COMPOSE_PROJECT_NAME": self.project} | variables)

    def compose(self, *arguments, **variables):
        return self.run(self.folder / "deploy/compose", *arguments, **variables)


@pytest.fixture(scope="session")
def built_checkout(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("checkout"), "npuq-test")
    checkout.compose("build", REDIS_PASSWORD="not needed for a build")
    return checkout


@pytest.fixture(scope="session")
def runner_image(built_checkout):
    return f"{built_checkout.project}-runner-cpu"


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
        host.remove_builds()


@pytest.fixture
def docker_host(make_docker_host):
    return make_docker_host()


@pytest.fixture
def make_container(bare_image, docker_host):
    from npuq_worker.sandbox.docker import DockerSandbox

    sandboxes = []

    def make(kind="emulator", *, limits=SMALL, host=docker_host, image=bare_image, **spec):
        sandboxes.append(DockerSandbox(SandboxSpec(kind, limits=limits, **spec), host=host, image=image))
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
