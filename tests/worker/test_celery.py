import json
import re
import ssl
import subprocess
import sys
from contextlib import suppress
from urllib.parse import quote

import httpx
import kombu
import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.connection import parse_url

from npuq_pool.settings import Settings
from npuq_worker.broker import broker_settings
from tests.support.helpers import free_port, wait_until
from tests.support.worker_fixtures import PASS
from tests.system.faults.chaos import Proxy

CELERY = [sys.executable, "-m", "celery", "-A", "npuq_worker.tasks"]
SLEEP = "import time; print('begun'); time.sleep(600)"


def active(worker):
    done = subprocess.run([*CELERY, "inspect", "active", "--json"], env=worker.environment, capture_output=True)
    return {name: [task["kwargs"] for task in tasks] for name, tasks in json.loads(done.stdout or "{}").items()}


def test_inspect_and_flower_show_which_job_runs_on_which_device(bench):
    worker, port = bench.start(), free_port()
    command = [*CELERY, "flower", "--address=127.0.0.1", f"--port={port}"]
    flower = subprocess.Popen(command, env=worker.environment | {"FLOWER_UNAUTHENTICATED_API": "1"})

    def from_flower(path):
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/api/{path}", trust_env=False).json()

    try:
        wait_until(lambda: bench.result(bench.submit()) and from_flower("tasks"), "Flower to turn the events on")
        bench.wait_for_output(job := bench.submit(SLEEP), "begun")
        shown = {"device": "emulator0", "job": job, "user": "ann", "path": "job.py"}
        assert wait_until(lambda: active(worker)) == {"npuq@host": [shown]}
        [task] = wait_until(lambda: [each for each in from_flower("tasks").values() if job in each["kwargs"]])
        assert (task["name"], task["state"], task["worker"]) == ("npuq.run_next_job", "STARTED", "npuq@host")
        assert task["kwargs"] == repr(shown)
        bench.store.jobs.cancel(job, by="ann")
        wait_until(lambda: from_flower(f"task/info/{task['uuid']}")["result"] == repr(job))
    finally:
        flower.terminate()
        flower.wait()


def test_celerys_own_command_starts_and_stops_a_worker(bench):
    worker = bench.launch(command=[*CELERY, "--quiet", "worker", "--without-mingle"])
    wait_until(bench.devices)
    assert bench.result(bench.submit()).verdict == "passed"
    subprocess.run([*CELERY, "control", "shutdown"], env=worker.environment, capture_output=True)
    assert (worker.process.wait(60), bench.devices()["emulator0"].state) == (0, "offline")


def test_doubled_and_lost_messages_do_no_harm(bench, redis_server):
    worker = bench.start()

    def idle():
        return json.loads(wait_until(lambda: redis_server.client.hget("npuq:bells", "host/emulator0")))

    stored = idle()
    redis_server.client.lpush(stored["queue"], *[stored["message"]] * 20)
    jobs = [bench.submit() for _ in range(5)]
    assert [bench.result(job).attempts for job in jobs] == [1] * 5
    redis_server.client.hset("npuq:bells", "host/emulator0", json.dumps(idle() | {"queue": "nowhere"}))
    assert bench.result(last := bench.submit()).verdict == "passed"
    assert [record["job"] for record in worker.records("job started")] == [*jobs, last]


def test_jobs_run_while_celery_hears_nothing_and_it_connects_again(bench, redis_server):
    proxy = Proxy(redis_server.port)
    worker = bench.start(redis_url=redis_server.url.replace(f":{redis_server.port}/", f":{proxy.port}/"))
    wait_until(lambda: active(worker))
    large = f"(request.out / 'a').write_bytes(os.urandom(2 << 20))\n{PASS}"
    assert bench.result(bench.submit(large)).verdict == "passed"
    proxy.drop_in_silence()
    assert bench.result(bench.submit(large)).artifacts[0].bytes == 2 << 20

    def is_shown():
        bench.wait_for_output(job := bench.submit(SLEEP), "begun")
        shown = active(worker)
        bench.store.jobs.cancel(job, by="ann")
        return job in str(shown)

    wait_until(is_shown, "Celery to run a job again")
    assert "could not report" not in worker.output
    worker.stop()
    proxy.close()


@given(st.text(min_size=1).filter(lambda text: not re.search(r"[%\n]|^\d*(/\d*)?\?\w+=", text)), st.booleans())
def test_the_store_and_celery_read_any_password_alike(password, is_escaped):
    url = Settings(redis_url=f"redis://ann:{quote(password) if is_escaped else password}@host:7000/2").redis_url
    ours = parse_url(url.get_secret_value())
    celerys = kombu.Connection(broker_settings(url.get_secret_value())["broker_url"])
    assert (ours["username"], ours["password"], ours["host"], ours["port"]) == ("ann", password, "host", 7000)
    assert (celerys.userid, celerys.password, celerys.hostname, celerys.port) == ("ann", password, "host", 7000)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://:p%40ss@host:7000/2", {"broker_url": "redis://:p%40ss@host:7000/2"}),
        ("redis://host:1?db=3&password=p@q", {"broker_url": "redis://:p%40q@host:1/3"}),
        ("redis://:p@[::1]?username=ann", {"broker_url": "redis://ann:p@[::1]:6379/0"}),
        ("redis://ann@host?password=p", {"broker_url": "redis://ann:p@host:6379/0"}),
        ("unix:///redis.sock?db=1&password=%40", {"broker_url": "redis+socket://:%40@/redis.sock?virtual_host=1"}),
        (
            "rediss://host/0?ssl_ca_certs=/ca.crt",
            {
                "broker_url": "redis://host:6379/0",
                "broker_use_ssl": {
                    "ssl_ca_certs": "/ca.crt",
                    "ssl_cert_reqs": ssl.CERT_REQUIRED,
                    "ssl_check_hostname": True,
                },
            },
        ),
    ],
)
def test_celery_reaches_the_same_redis_as_the_store(url, expected):
    assert broker_settings(Settings(redis_url=url).redis_url.get_secret_value()) == expected
