import base64
import io
from urllib.parse import quote

import pytest

from npuq.models.job import Event
from npuq.models.outcome import Artifact, Outcome
from tests.support.redis_fixtures import script
from tests.support.web_fixtures import problem

JOBS = "/api/v1/jobs"
JOB = {"path": "job.py", "source": "print(1)\n"}


def upload(name="job.py", content=b"print(1)\n"):
    return io.BytesIO(content), name


def test_a_job_is_submitted_as_json(web):
    response = web.ada.post(JOBS, json=JOB | {"params": {"m": 256}, "options": {"timeout": 5}})
    job = response.json
    assert response.status_code == 201
    assert (job["user"], job["state"], job["params"], job["options"]) == ("ada", "queued", {"m": 256}, {"timeout": 5})
    assert job["url"] == f"http://localhost/jobs/{job['id']}"
    assert web.ada.get(f"{JOBS}/{job['id']}").json == job


def test_a_job_is_submitted_as_a_form(web):
    source = "\ufeff# 矩阵\r\nprint(1)\r\n".encode()
    form = {"file": [upload("内核.py", source), upload("lib/helper.py")], "m": "256", "dtype": "half"}
    job = web.ada.post(JOBS, data=form | {"options": '{"device": "cpu"}'}).json
    assert (job["path"], job["params"], job["options"]) == ("内核.py", {"m": 256, "dtype": "half"}, {"device": "cpu"})
    assert web.ada.get(f"{JOBS}/{job['id']}/files/内核.py").data == source
    assert web.ada.get(f"{JOBS}/{job['id']}/files/lib/helper.py").data == b"print(1)\n"


def test_links_use_the_public_url(make_web):
    job = make_web(public_url="https://npu.example/").ada.post(JOBS, json=JOB).json
    assert job["url"] == f"https://npu.example/jobs/{job['id']}"


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"path": ', 400, "not valid JSON"),
        (b'{"path": "\xff"}', 400, "not valid JSON"),
        (b'{"path": "a.py", "source": "", "params": {"m": NaN}}', 400, "not valid JSON"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b"[]", 422, "JSON object"),
        (b"{}", 422, "path"),
        (b'{"path": "a.py", "source": "", "params": {"m": 1e999}}', 422, "finite"),
        (b'{"path": "../a.py", "source": ""}', 422, "relative"),
        (b'{"path": "a.py", "source": "", "options": {"devise": "cpu"}}', 422, "devise"),
        (b'{"path": "a.py", "source": "", "options": {"timeout": 1e6}}', 422, "NPUQ_MAX_TIMEOUT"),
        (b'{"path": "a.py", "source": "", "options": {"device": "950"}}', 422, "--device emulator"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_body_is_refused_with_its_cause(web, body, status, named):
    assert named in problem(web.ada.post(JOBS, data=body, content_type="application/json"), status)
    assert web.store.jobs.list().jobs == []


@pytest.mark.parametrize(
    ("form", "status", "named"),
    [
        (lambda: {"m": "1"}, 422, "no file"),
        (lambda: {"file": "job.py"}, 422, "@"),
        (lambda: {"file": upload(), "data": upload("x.bin")}, 422, "'data'"),
        (lambda: {"file": upload(), "m": ["1", "2"]}, 422, "more than once"),
        (lambda: {"file": upload(), "options": "{"}, 400, "options"),
    ],
)
def test_a_bad_form_is_refused_with_its_cause(web, form, status, named):
    assert named in problem(web.ada.post(JOBS, data=form(), content_type="multipart/form-data"), status)


def test_a_parameter_in_the_query_is_not_dropped(web):
    assert "m: is not a known field" in problem(web.ada.post(f"{JOBS}?m=256", json=JOB), 422)


def test_a_repeated_key_returns_the_same_job_to_the_same_user(web):
    def send(client, **changes):
        return client.post(JOBS, json=JOB | changes, headers={"Idempotency-Key": "k"})

    assert send(web.ada).json["id"] == send(web.ada).json["id"] != send(web.bob).json["id"]
    assert "different request" in problem(send(web.ada, source="print(2)"), 409)


def test_a_sweep_is_a_job_for_each_point(web):
    response = web.ada.post("/api/v1/sweeps", json=JOB | {"axes": {"m": [1, 2], "n": [3, 4]}})
    jobs = response.json["jobs"]
    assert response.status_code == 201
    assert [tuple(job["params"].values()) for job in jobs] == [(1, 3), (1, 4), (2, 3), (2, 4)]
    assert web.ada.get(JOBS, query_string={"sweep": jobs[0]["sweep"]}).json["jobs"][::-1] == jobs


def test_the_list_is_paged_and_filtered(web, hand_worker):
    ids = [web.store.jobs.submit(user, script()).id for user in ("ada", "bob", "ada", "ada")]
    failed = hand_worker.run_next("mismatch")

    def page(**query):
        reply = web.bob.get(JOBS, query_string=query).json
        return [job["id"] for job in reply["jobs"]], reply["next"]

    first, cursor = page(user="ada", limit=2)
    assert first == [ids[3], ids[2]]
    assert page(user="ada", limit=2, cursor=cursor) == ([ids[0]], None)
    assert page(verdict="mismatch") == ([failed], None)
    assert page(path="other.py") == ([], None)


@pytest.mark.parametrize("query", ["limit=0", "limit=501", "limit=x", "cursor=x", "usr=ada", "user=a&user=b"])
def test_a_bad_query_is_refused(web, query):
    problem(web.ada.get(f"{JOBS}?{query}"), 422)


@pytest.mark.parametrize("suffix", ["", "?wait=30", "/log", "/events", "/artifacts/a.cpp", "/files/job.py"])
def test_an_unknown_job_is_named(web, suffix):
    assert "There is no job 'nope'" in problem(web.ada.get(f"{JOBS}/nope{suffix}"), 404)
    assert web.service.waiters.count == 0


def test_an_unknown_route_or_method_is_a_problem_too(web):
    assert "GET /api/v1/job" in problem(web.ada.get("/api/v1/job"), 404)
    response = web.ada.delete(JOBS)
    problem(response, 405)
    assert response.headers["Allow"] == "GET, HEAD, POST"


def test_a_failure_of_ours_is_logged_and_not_shown(web, monkeypatch, caplog):
    monkeypatch.setattr(web.service.store.pool, "workers", lambda: 1 / 0)
    assert "division" not in problem(web.ada.get("/api/v1/workers"), 500)
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("name", ["out/page.html", "核.svg", 'a"b\r\nSet-Cookie: x=1', "50% #1?.txt"])
def test_the_log_and_artifacts_come_back_as_inert_data(web, hand_worker, name):
    job, markup = web.store.jobs.submit("ada", script()), "<script>矩阵</script>"
    outcome = Outcome(verdict="passed", artifacts=[Artifact(name=name, bytes=1)])
    web.store.leases.finish(hand_worker.claim(), outcome, {name: markup.encode()}, [Event(type="log", text=markup)])

    log = web.ada.get(f"{JOBS}/{job.id}/log")
    assert (log.text, log.content_type) == (markup, "text/plain; charset=utf-8")
    artifact = web.ada.get(f"{JOBS}/{job.id}/artifacts/{quote(name)}")
    assert (artifact.text, artifact.content_type) == (markup, "application/octet-stream")
    assert artifact.headers["Content-Disposition"].startswith("attachment")
    assert log.headers["X-Content-Type-Options"] == artifact.headers["X-Content-Type-Options"] == "nosniff"
    assert "Set-Cookie" not in artifact.headers
    assert "no artifact" in problem(web.ada.get(f"{JOBS}/{job.id}/artifacts/other"), 404)


class Endless(io.RawIOBase):
    read_bytes = 0

    def readinto(self, buffer):
        self.read_bytes += len(buffer)
        buffer[:] = b" " * len(buffer)
        return len(buffer)


@pytest.mark.parametrize("content_type", ["application/json", "multipart/form-data; boundary=x"])
@pytest.mark.parametrize(("stated_length", "most_read"), [(str(2**40), 0), ("", 2**21)])
def test_an_endless_body_is_not_read_to_its_end(make_web, content_type, stated_length, most_read):
    web, body = make_web(max_bundle_bytes=1024, max_bundle_files=2), Endless()
    environ = {"wsgi.input": body, "CONTENT_LENGTH": stated_length, "wsgi.input_terminated": True}
    response = web.ada.post(JOBS, environ_overrides=environ | {"CONTENT_TYPE": content_type})
    assert "1 KiB (NPUQ_MAX_BUNDLE_BYTES)" in problem(response, 413)
    assert body.read_bytes <= most_read


def files(count, size=1):
    content = base64.b64encode(b"#" * size).decode()
    return {"path": "0.py", "files": [{"path": f"{index}.py", "content": content} for index in range(count)]}


def test_a_bundle_at_its_limits_is_taken_and_one_past_them_is_not(make_web):
    web = make_web(max_bundle_bytes=3000, max_bundle_files=3)
    assert web.ada.get("/api/v1/limits").json == {"bundle_bytes": 3000, "bundle_files": 3, "sweep_points": 256}
    assert web.ada.post(JOBS, json=files(3, 1000)).status_code == 201
    assert "NPUQ_MAX_BUNDLE_BYTES" in problem(web.ada.post(JOBS, json=files(1, 3001)), 413)
    assert "NPUQ_MAX_BUNDLE_FILES" in problem(web.ada.post(JOBS, json=files(4)), 413)


def test_a_form_takes_as_many_files_as_a_bundle(web):
    assert web.ada.post(JOBS, data={"file": [upload(f"{index}.py") for index in range(2000)]}).status_code == 201


def test_huge_parameters_and_sweeps_are_refused(web):
    assert "256 KiB" in problem(web.ada.post(JOBS, json=JOB | {"params": {"m": "x" * 300_000}}), 413)
    axes = {f"a{index}": list(range(10)) for index in range(30)}
    assert "256 points" in problem(web.ada.post("/api/v1/sweeps", json=JOB | {"axes": axes}), 422)


def test_a_user_past_their_waiting_jobs_holds_up_nobody_else(make_web):
    web = make_web(max_waiting_jobs=1)
    web.ada.post(JOBS, json=JOB)
    assert "NPUQ_MAX_WAITING_JOBS" in problem(web.ada.post(JOBS, json=JOB), 429)
    assert web.bob.post(JOBS, json=JOB).status_code == 201


def test_a_full_redis_refuses_new_jobs_and_still_shows_old_ones(web, redis_server):
    job = web.store.jobs.submit("ada", script())
    redis_server.client.config_set("maxmemory", 1)
    response = web.ada.post(JOBS, json=JOB)
    assert "memory" in problem(response, 503)
    assert response.headers["Retry-After"] == "1"
    assert web.ada.get(f"{JOBS}/{job.id}").status_code == 200
