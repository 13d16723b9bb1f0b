"""docker-compose.yml and deploy/, used as docs/deploy.md says."""

import json
import os
import subprocess
import textwrap
from contextlib import contextmanager

import pytest

from npuq import Client, Options
from npuq.errors import Refused
from tests.support.helpers import CHECKOUT, KERNELS, free_port
from tests.support.sandbox_fixtures import Checkout, containers, docker, inspect

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900, func_only=True)]

PATIENCE = 240
SMALL_POOL = {
    "NPUQ_EMULATOR_SLOTS": 1,
    "NPUQ_JOB_MEMORY_BYTES": "1GiB",
    "NPUQ_JOB_PROCESSES": 100,
    "NPUQ_JOB_SCRATCH_BYTES": "128MiB",
    "NPUQ_JOB_THREADS": 1,
}


def remove(checkout, **variables):
    checkout.compose("down", "--volumes", "--remove-orphans", "--timeout", "10", **variables)
    for mark in (f"name=npuq-builds-{checkout.project}-", f"label=com.docker.compose.project={checkout.project}"):
        for volume in docker("volume", "ls", "--quiet", "--filter", mark).split():
            docker("volume", "rm", "--force", volume)


class Pool:
    def __init__(self, checkout):
        self.checkout, self.compose = checkout, checkout.compose
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        checkout.configure(LISTEN=f"127.0.0.1:{self.port}", **SMALL_POOL)
        self.token = checkout.run("deploy/init")
        self.admin = Client(self.url, self.token)
        self.variables = dict(row.split("=", 1) for row in (checkout.folder / ".env").read_text().split())

    def join(self, name):
        return Client(self.url, self.compose("exec", "-T", "service", "npuq", "token", "create", name))

    def submit(self, source, client=None, **options):
        path = self.checkout.folder.parent / "job.py"
        path.write_text(textwrap.dedent(source))
        return (client or self.admin).submit(path, options=Options(**options))

    def run(self, source, client=None):
        job = self.submit(source, client)
        return job.result(PATIENCE), job.logs()

    def containers(self):
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in map(inspect, self._ids())}

    def _ids(self):
        return self.compose("ps", "--quiet").split()


@pytest.fixture(scope="module")
def pool(built_checkout):
    remove(built_checkout, REDIS_PASSWORD="what an interrupted run left")
    try:
        yield Pool(built_checkout)
    finally:
        print(built_checkout.compose("logs", "--tail", "40"))
        remove(built_checkout)


@pytest.fixture(scope="module")
def main_job(pool):
    job = pool.admin.submit(CHECKOUT / "kernels/gemm_relu.py", m=256)
    job.result(PATIENCE)
    return job


def test_there_is_no_default_secret(tmp_path):
    with pytest.raises(AssertionError, match="run deploy/init first"):
        Checkout(tmp_path, "npuq-test-unset").compose("config")


def test_the_main_job_passes(pool, main_job, tmp_path):
    result = main_job.result()
    assert (result.verdict, result.ran_on.kind, result.user) == ("passed", "emulator", "admin"), result.summary
    assert [(kernel.compile.reached, kernel.checked) for kernel in result.kernels] == [("lowered", True)]
    assert result.kernels[0].source in [path.name for path in main_job.download(tmp_path)]
    assert [worker.sandbox for worker in pool.admin.workers()] == ["docker"]


def test_the_emulators_image_has_triton(pool):
    result = pool.admin.submit(KERNELS / "triton_add.py").result(240)
    assert result.verdict == "passed", result.report()


def test_a_second_init_makes_no_second_token(pool):
    pool.checkout.run("deploy/init")
    listed = pool.compose("exec", "-T", "service", "npuq", "token", "list")
    assert [row.split()[0] for row in listed.splitlines()].count("admin") == 1


def test_no_part_lacks_a_library(pool, main_job):
    # Slots also poll, so jobs would pass, slowly, with Celery dead.
    assert "Traceback" not in pool.compose("logs")


def test_a_kernel_for_the_cpu_is_compiled_and_timed(pool):
    result = pool.admin.submit(CHECKOUT / "kernels/cpu_matmul.py", options=Options(device="cpu")).result(PATIENCE)
    assert result.verdict == "passed", result.summary
    assert result.kernels[0].latency.median_us > 0


def test_only_the_service_is_exposed_and_only_to_this_machine(pool):
    running = pool.containers()
    published = {name: list(each["HostConfig"]["PortBindings"].values()) for name, each in running.items()}
    assert published == {"redis": [], "worker": [], "service": [[{"HostIp": "127.0.0.1", "HostPort": str(pool.port)}]]}
    for each in running.values():
        assert (each["State"]["Health"]["Status"], each["HostConfig"]["Privileged"]) == ("healthy", False)
        assert each["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
        assert not each["HostConfig"]["Devices"]
    assert (pool.checkout.folder / ".env").stat().st_mode & 0o777 == 0o600
    with pytest.raises(Refused):
        Client(pool.url, "npuq_wrong").workers()


def test_redis_wants_its_password_and_loses_nothing(pool):
    def redis(*command):
        return pool.compose("exec", "-T", "redis", *command).split()

    assert redis("env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")[0] == "NOAUTH"
    assert redis("redis-cli", "config", "get", "appendonly")[1] == "yes"
    assert redis("redis-cli", "config", "get", "maxmemory-policy")[1] == "noeviction"


def test_a_job_finds_none_of_the_workers_secrets(pool):
    source = """
        import os, socket
        from pathlib import Path
        print(os.environ, [name for _, name in socket.if_nameindex()], os.listdir("/run"))
        for path in [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]:
            try:
                print(path.read_bytes())
            except OSError as error:
                print(error)
    """
    _, log = pool.run(source)
    assert "npuq_runner" in log
    password = pool.variables["REDIS_PASSWORD"]
    assert password in str(pool.containers()["worker"]["Config"]["Env"])
    assert [text for text in (password, pool.token, "redis", "docker.sock", "eth0") if text in log] == []


def test_each_user_builds_in_a_cache_of_their_own(pool, main_job):
    def is_cached(client):
        return client.submit(CHECKOUT / "kernels/gemm_relu.py", m=256).result(PATIENCE).kernels[0].compile.cached

    assert (is_cached(pool.admin), is_cached(pool.join("bob"))) == (True, False)


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ("import torch\nheld = [torch.ones(1 << 24) for _ in range(100)]", "out_of_memory"),
        ("import os\nwhile True:\n    try:\n        os.fork()\n    except OSError:\n        pass", "runtime_error"),
        ("for n in range(999):\n    open(str(n), 'wb').write(bytes(1 << 20))", "runtime_error"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_greedy_job_ends_alone(pool, main_job, source, verdict):
    before = containers("npuq-test-emulator")
    greedy = pool.submit(source)
    behind, _ = pool.run("import torch\ntorch.testing.assert_close(torch.ones(2) + 1, torch.full((2,), 2.0))")
    result = greedy.result(PATIENCE)
    assert (result.verdict, result.attempts, behind.verdict) == (verdict, 1, "passed"), result.summary
    assert containers("npuq-test-emulator") == before


def test_results_and_waiting_jobs_outlive_down_and_up(pool, main_job, tmp_path):
    before, log = main_job.result(), main_job.logs()
    pool.compose("stop", "worker")
    waiting = pool.submit("print('ran later')")
    pool.compose("down")
    assert not containers("npuq-test-emulator")
    pool.compose("up", "--detach", "--wait")
    again = pool.admin.job(main_job.id)
    assert (again.result(), again.logs()) == (before, log)
    assert [path.stat().st_size for path in again.download(tmp_path)] == [each.bytes for each in before.artifacts]
    assert (waiting.result(PATIENCE).verdict, waiting.logs()) == ("unverified", "ran later\n")


def test_a_backup_brings_a_lost_pool_back_and_a_cut_one_changes_nothing(pool, main_job, tmp_path):
    before = main_job.result()
    backup, cut = tmp_path / "npuq.rdb", tmp_path / "cut.rdb"
    pool.checkout.run("deploy/backup", backup)
    cut.write_bytes(backup.read_bytes()[:-100])
    with pytest.raises(AssertionError, match="not a whole backup"):
        pool.checkout.run("deploy/restore", cut)
    assert pool.admin.job(main_job.id).result() == before
    pool.compose("down", "--volumes")
    pool.checkout.run("deploy/restore", backup)
    assert pool.admin.job(main_job.id).result() == before
    assert pool.run("print('and runs')")[1] == "and runs\n"


@contextmanager
def adding(pool, file, *services, **variables):
    """The pool with one more Compose file, for a while."""
    variables["COMPOSE_FILE"] = f"docker-compose.yml:{file}"
    try:
        pool.compose("up", "--detach", "--wait", *services, **variables)
        yield lambda *arguments: pool.compose(*arguments, **variables)
    finally:
        pool.compose("up", "--detach", "--wait", "--remove-orphans")


def test_a_worker_on_another_host_joins_over_tls(pool, runner_image, tmp_path):
    # The engine's own address on its default bridge: containers reach it, and other machines do not.
    bridge = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"][0]
    host, port = bridge.get("Gateway") or bridge["Subnet"].replace(".0/16", ".1"), free_port()
    pool.checkout.run("deploy/redis/make-certificate", host)

    remote = Checkout(tmp_path, "npuq-test-remote")
    (remote.folder / "certs").mkdir()
    (remote.folder / "certs/redis.crt").write_bytes((pool.checkout.folder / "certs/redis.crt").read_bytes())
    remote.configure(
        COMPOSE_FILE="docker-compose.worker.yml",
        DOCKER_SOCKET=pool.variables.get("DOCKER_SOCKET", ""),
        NPUQ_REDIS_URL=f"rediss://:{pool.variables['REDIS_PASSWORD']}@{host}:{port}/0?ssl_ca_certs=/certs/redis.crt",
        NPUQ_WORKER_NAME="npuq-test-remote-host",
        NPUQ_EMULATOR_IMAGE=runner_image,
        **SMALL_POOL,
    )
    with adding(pool, "deploy/redis/compose.yml", "redis", REDIS_TLS_LISTEN=f"{host}:{port}"):
        pool.compose("stop", "worker")
        try:
            remote.compose("up", "--detach", "--build", "--wait")
            result, log = pool.run("print('far away')")
        finally:
            print(remote.compose("logs"))
            remove(remote)
    assert (result.ran_on.worker, log) == ("npuq-test-remote-host", "far away\n")


def test_the_proxy_serves_tls_and_passes_output_on_while_a_job_runs(pool, tmp_path, monkeypatch):
    image = os.environ.get("PROXY_IMAGE", "caddy:2")
    if subprocess.run(["docker", "image", "inspect", image], capture_output=True, check=False).returncode:
        pytest.skip(f"this engine does not have {image}: pull it, or name another in PROXY_IMAGE")
    port = free_port()
    variables = {
        "NPUQ_PUBLIC_URL": "https://localhost",
        "PROXY_TLS": "internal",
        "PROXY_LISTEN": f"127.0.0.1:{port}",
    }
    with adding(pool, "deploy/proxy/compose.yml", "proxy", **variables) as compose:
        authority = "/data/caddy/pki/authorities/local/root.crt"
        script = f'until test -n "$(find /data -name localhost.crt)"; do sleep 0.1; done; cat {authority}'
        (tmp_path / "root.crt").write_text(compose("exec", "-T", "proxy", "sh", "-c", script))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.crt"))
        job = pool.submit(
            "import time\nprint('live')\ntime.sleep(600)", Client(f"https://localhost:{port}", pool.token)
        )
        assert next(job.logs(follow=True)).startswith("live")
        assert job.status().state == "running"
        job.cancel()
        assert job.result(PATIENCE).verdict == "cancelled"
