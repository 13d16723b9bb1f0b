"""Long polls and event streams, under gunicorn."""

import json
import re
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import httpx
import psutil
import pytest

from npuq import Client
from npuq.models.job import Event
from npuq_pool.settings import Settings
from npuq_pool.store import Store
from tests.support.helpers import wait_until
from tests.support.redis_fixtures import HandWorker, script
from tests.support.web_fixtures import bearer, problem

JOBS = "/api/v1/jobs"


@pytest.fixture
def job(store, hand_worker):
    return store.jobs.submit("ada", script())


@pytest.fixture
def http(server, tokens):
    with server.http(tokens["ada"]) as client:
        yield client
        wait_until(lambda: client.get("/metrics").status_code == 401 or waiting(client) == 0, "waiters to leave")


@pytest.fixture
def background():
    with ThreadPoolExecutor() as executor:
        yield executor.submit


def waiting(http):
    return float(re.search(r"^npuq_waiting_connections (.+)", http.get("/metrics").text, re.MULTILINE)[1])


def events(response):
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "data" in fields:
            yield fields.get("id"), fields["event"], json.loads(fields["data"])
        if not line:
            fields = {}


def output(*texts):
    return [Event(type="log", text=text) for text in texts]


def test_a_long_poll_ends_with_the_job(http, job, hand_worker, background):
    reply = background(http.get, f"{JOBS}/{job.id}?wait=600")
    wait_until(lambda: waiting(http) == 1)
    hand_worker.run_next("mismatch")
    assert reply.result(30).json()["verdict"] == "mismatch"


def test_a_long_poll_that_runs_out_gives_the_job_as_it_stands(http, job):
    assert http.get(f"{JOBS}/{job.id}?wait=0.05").json()["waiting"]["place"] == 1


@pytest.mark.parametrize("wait", ["-1", "nan", "inf", "soon"])
def test_a_bad_wait_is_refused(http, job, wait):
    assert "wait" in problem(http.get(f"{JOBS}/{job.id}?wait={wait}"), 422)


def test_events_arrive_as_they_happen_and_close_after_the_verdict(http, store, job, hand_worker):
    with http.stream("GET", f"{JOBS}/{job.id}/events") as response:
        stream = events(response)
        number, _, queued = next(stream)
        assert (number, queued["stage"]) == (None, "queued")
        assert "number 1 in the queue" in queued["text"]
        lease = hand_worker.claim()
        assert next(stream)[:2] == ("1", "stage")
        store.leases.renew(lease, output("矩阵\n\ndata: forged\r\n"))
        assert next(stream) == ("2", "log", {"type": "log", "text": "矩阵\n\ndata: forged\r\n"})
        hand_worker.finish(lease)
        [(number, kind, done)] = stream
    assert (number, kind) == ("3", "done")
    assert done["job"] == http.get(f"{JOBS}/{job.id}").json()


def test_a_stream_resumes_with_no_gap_or_repeat(http, store, job, hand_worker):
    lease = hand_worker.claim()
    store.leases.renew(lease, output(*map(str, range(200))))
    hand_worker.finish(lease)

    def read(**request):
        return list(events(http.get(f"{JOBS}/{job.id}/events", **request)))

    whole = read()
    assert [int(number) for number, _, _ in whole] == list(range(1, 203))
    for last in (1, 64, 137, 201):
        assert read(params={"after": last}) == whole[last:]
        assert read(params={"after": 1}, headers={"Last-Event-ID": str(last)}) == whole[last:]
    assert read(headers={"Last-Event-ID": "202"}) == whole[-1:]
    assert "not the id" in problem(http.get(f"{JOBS}/{job.id}/events", headers={"Last-Event-ID": "x"}), 422)


def test_a_revoked_token_hears_no_more(http, store, job, hand_worker):
    lease = hand_worker.claim()
    with http.stream("GET", f"{JOBS}/{job.id}/events") as response:
        stream = events(response)
        next(stream)
        store.tokens.revoke("ada")
        store.leases.renew(lease, output("secret"))
        assert list(stream) == []


def test_500_clients_wait_while_health_checks_and_submits_answer(server, http, tokens, job, hand_worker):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with ExitStack() as stack:
        connections = [HTTPConnection(server.url.removeprefix("http://"), timeout=90) for _ in range(500)]
        for index, connection in enumerate(connections):
            stack.callback(connection.close)
            suffix = "/events" if index % 2 else "?wait=60"
            connection.request("GET", f"{JOBS}/{job.id}{suffix}", headers=bearer(tokens["bob"]))
        wait_until(lambda: waiting(http) == 500, "500 clients to wait")

        assert http.get("/healthz").json() == {"status": "ok"}
        assert http.post(JOBS, json={"path": "a.py", "source": ""}).status_code == 201
        assert waiting(http) == 500

        assert hand_worker.run_next() == job.id
        assert all(b'"verdict":"passed"' in connection.getresponse().read() for connection in connections)


def test_past_the_cap_a_wait_is_refused_until_someone_leaves(make_server, redis_server, store, tokens, job):
    finished = store.jobs.cancel(store.jobs.submit("ada", script()).id, "ada")
    with make_server(redis_server.url, max_waiters=1).start().http(tokens["ada"]) as http:
        with http.stream("GET", f"{JOBS}/{job.id}/events"):
            for suffix in ("?wait=30", "/events"):
                refused = http.get(f"{JOBS}/{job.id}{suffix}")
                assert "limit of 1 waiting connections" in problem(refused, 429)
                assert refused.headers["Retry-After"] == "1"
                assert http.get(f"{JOBS}/{finished.id}{suffix}").status_code == 200
            assert http.get(f"{JOBS}/{job.id}").status_code == 200
        wait_until(lambda: http.get(f"{JOBS}/{job.id}?wait=0.01").status_code == 200, "the place to come free")


def test_a_client_that_hangs_up_on_a_long_poll_gives_its_place_back(http, job):
    with pytest.raises(httpx.ReadTimeout):
        http.get(f"{JOBS}/{job.id}?wait=60", timeout=1)
    wait_until(lambda: waiting(http) == 0, "the place to come free", seconds=30)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_answers_those_who_wait_and_leaves_no_process(
    make_server, redis_server, tokens, job, background, number
):
    server = make_server(redis_server.url).start()
    children = psutil.Process(server.process.pid).children()
    with server.http(tokens["ada"]) as http:
        replies = [background(http.get, f"{JOBS}/{job.id}{suffix}") for suffix in ("?wait=60", "/events")]
        wait_until(lambda: waiting(http) == 2)
        server.process.send_signal(number)
        assert [reply.result(30).status_code for reply in replies] == [200, 200]
    assert server.process.wait(30) == 0
    assert not any(child.is_running() for child in children)


def test_the_client_rides_out_a_killed_service(make_server, redis_server, store, tokens, job, hand_worker):
    server, lease = make_server(redis_server.url).start(), hand_worker.claim()
    store.leases.renew(lease, output("before\n"))
    with Client(server.url, tokens["ada"]) as client:
        log = client.job(job.id).logs(follow=True)
        assert next(log) == "before\n"
        server.stop(signal.SIGKILL)
        server.start(port=httpx.URL(server.url).port)
        store.leases.renew(lease, output("after\n"), sent=1)
        hand_worker.finish(lease)
        assert list(log) == ["after\n"]


def test_an_absent_redis_is_a_503_and_waiters_outlast_it(make_server, own_redis, background):
    store = Store(Settings(redis_url=own_redis.url))
    token, worker, job = store.tokens.create("ada"), HandWorker(store), store.jobs.submit("ada", script())
    server = make_server(own_redis.url).start()
    with server.http(token) as http:
        # A wait whose first read meets the outage is told to come back.
        reply = background(wait_until, lambda: http.get(f"{JOBS}/{job.id}?wait=60").json().get("verdict"))
        wait_until(lambda: waiting(http) == 1)
        own_redis.kill()
        for response in (http.get("/healthz"), http.get(JOBS), http.post(JOBS, json={}), http.get("/metrics")):
            assert "Redis" in problem(response, 503)
            assert response.headers["Retry-After"] == "1"
        assert http.get("/").status_code == 503

        own_redis.start()
        worker.run_next()
        assert reply.result(30) == "passed"
        assert http.get("/healthz").status_code == 200
    store.close()
    assert own_redis.password not in server.log
    assert token not in server.log


def test_clients_that_linger_after_their_reply_hold_up_nobody(server, http):
    address = ("127.0.0.1", httpx.URL(server.url).port)
    with ExitStack() as stack:
        for _ in range(60):
            connection = stack.enter_context(socket.create_connection(address))
            connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        # Were each lingered for in turn, for two seconds, this would time out.
        for _ in range(3):
            assert http.get("/healthz", timeout=20).status_code == 200
