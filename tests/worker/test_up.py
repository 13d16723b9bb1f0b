import json
import signal
import socket
import stat
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import redis

from tests.support.helpers import is_dead, wait_until
from tests.support.sandbox_fixtures import BARE_RUNNER
from tests.support.worker_fixtures import PASS


@pytest.fixture
def bare_pool(make_pool):
    pool = make_pool(job_grace_seconds=0.1)
    pool.environment["PYTHONPATH"] = str(BARE_RUNNER)
    return pool


def submit(pool, source):
    (pool.home / "job.py").write_text(source)
    return pool.client().submit(pool.home / "job.py")


def test_a_pool_is_private_leaves_nothing_running_and_keeps_its_jobs(bare_pool, tmp_path):
    login, elsewhere = (
        bare_pool.home / "config" / "login.json",
        {"format": 1, "url": "https://pool.example", "token": "mine"},
    )
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps(elsewhere))
    pool = bare_pool.start()
    token, folder = pool.token, pool.home / "data" / "pool"
    assert json.loads(login.read_text()) == {"format": 1, "url": pool.url, "token": token}

    assert httpx.get(f"{pool.url}/api/v1/jobs", trust_env=False).status_code == 401
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", urlsplit((folder / "redis-url").read_text()).port, protocol=2, retry=None).ping()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    sockets = [each for process in pool.processes() if not is_dead(process.pid) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    gate = tmp_path / "gate"
    finished = submit(pool, PASS).result()
    running = submit(
        pool, f"import time\nprint('here')\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)\n{PASS}"
    )
    next(running.logs(follow=True))
    processes = pool.processes()
    assert pool.stop(signal.SIGINT) == 0
    assert all(is_dead(process.pid) for process in processes)
    assert json.loads(login.read_text()) == elsewhere

    gate.touch()
    client = pool.start().client()
    assert pool.token == token
    assert client.job(finished.id).snapshot.finished_at == finished.finished_at
    assert client.job(running.id).result().verdict == "passed"
    processes = pool.processes()
    assert pool.stop(signal.SIGTERM) == 0
    assert all(is_dead(process.pid) for process in processes)
    assert "Traceback" not in pool.output


def test_dead_parts_are_started_again_and_none_outlives_a_killed_pool(bare_pool, make_pool):
    pool = bare_pool.start()
    client = pool.client()
    client.workers()
    for part in psutil.Process(pool.process.pid).children():
        part.kill()
    (pool.home / "job.py").write_text(PASS)
    assert client.submit(pool.home / "job.py").result().verdict == "passed"

    second = make_pool().launch()
    assert second.process.wait(120) == 2
    assert "is running already" in second.output

    processes = pool.processes()
    pool.stop(signal.SIGKILL)
    wait_until(lambda: all(is_dead(process.pid) for process in processes), "the pool's processes to end")


def test_a_port_in_use_is_named(bare_pool):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert bare_pool.launch(taken.getsockname()[1]).process.wait(120) == 2
    assert "Choose another with --port" in bare_pool.output


def test_a_worker_that_cannot_start_stops_the_pool_with_its_reason(make_pool):
    pool = make_pool(devices="7").launch()
    assert pool.process.wait(120) == 4
    assert "NPUQ_DEVICES names npu7" in pool.output
    assert "Traceback" not in pool.output
