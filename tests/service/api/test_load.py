"""What one user's large log, parameters or patience may cost everyone else."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

import npuq
from npuq.models.request import SweepSubmission
from tests.support.redis_fixtures import script
from tests.support.web_fixtures import problem


def test_600_stalled_readers_of_a_full_log_fit_in_300_megabytes(bench, make_server, redis_server, tokens):
    bench.start()
    job = bench.result(bench.submit("print(('日\\x01' + 'x' * 95 + '\\n') * 80_000, end='')"))
    server = make_server(redis_server.url).start()
    [process] = psutil.Process(server.process.pid).children()
    with ExitStack() as readers:
        for route in ["events", "log"] * 300:
            reader = readers.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536
            )  # Or the kernel would buffer megabytes of each.
            reader.connect(("127.0.0.1", httpx.URL(server.url).port))
            request = f"GET /api/v1/jobs/{job.id}/{route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {tokens['ada']}"
            reader.sendall(f"{request}\r\n\r\n".encode())
            assert reader.recv(12) == b"HTTP/1.1 200"
        with npuq.Client(server.url, tokens["ada"]) as client:
            assert "".join(client.job(job.id).logs(follow=True)) == client.job(job.id).logs()
            assert len(client.job(job.id).logs().encode()) == 8_000_000
        peak = int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"{peak >> 10} MiB")
    assert peak < 300_000


def test_large_parameters_stay_out_of_lists(web):
    table = list(range(40_000))
    [job, _] = web.store.jobs.sweep(
        "ada", SweepSubmission(path="k.py", source="", params={"table": table}, axes={"n": [1, 2]})
    )
    for path in ("/api/v1/jobs", "/", "/pool"):
        assert len(web.bob.get(path).data) < 10_000
    listed = web.bob.get("/api/v1/jobs").json["jobs"][1]
    assert (listed["abridged"], listed["params"]["n"], listed["params"]["table"][:5]) == (True, 1, "[0,1,")
    whole = [web.bob.get(f"/api/v1/jobs/{job.id}").json, web.bob.get(f"/api/v1/jobs?sweep={job.sweep}").json["jobs"][0]]
    assert [(each["abridged"], each["params"]["table"]) for each in whole] == [(False, table)] * 2


def test_at_the_limit_on_waiters_the_client_polls(make_server, redis_server, store, tokens, hand_worker, monkeypatch):
    monkeypatch.setattr("npuq.transport.PATIENCE_SECONDS", 0)
    server, id = make_server(redis_server.url, max_waiters=1).start(), store.jobs.submit("ada", script()).id
    job = npuq.Client(server.url, tokens["ada"]).job(id)
    with (
        server.http(tokens["ada"]) as http,
        http.stream("GET", f"/api/v1/jobs/{id}/events"),
        ThreadPoolExecutor() as people,
    ):
        waits = [people.submit(each) for each in (job.result, lambda: list(job.logs(follow=True)))]
        with pytest.raises(npuq.StillRunning):
            job.result(timeout=1.5)
        hand_worker.run_next()
        assert (waits[0].result(60).verdict, waits[1].result(60)) == ("passed", [])


def test_what_gunicorn_refuses_is_a_problem_document_too(server):
    with server.http() as http:
        problem(http.get("/healthz", headers={"X": "x" * 20_000}), 431)
        long = http.get("/" + "x" * 20_000)
        assert "too large" in problem(long, long.status_code)
