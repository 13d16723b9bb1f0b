import re

import pytest

from tests.support.redis_fixtures import script
from tests.support.web_fixtures import bearer, problem

OPEN_TO_ALL = {"/healthz", "/openapi.json", "/login", "/static/<path:filename>", "/ace/<path:name>"}


@pytest.mark.parametrize(
    "headers",
    [{}, bearer("npuq_" + "0" * 48), bearer(""), {"Authorization": "Basic YWRhOg=="}],
    ids=["none", "unknown", "empty", "basic"],
)
def test_every_route_but_the_open_ones_refuses_a_caller_without_a_token(web, headers):
    job = web.store.jobs.submit("ada", script())
    guarded = [rule for rule in web.app.url_map.iter_rules() if rule.rule not in OPEN_TO_ALL]
    assert len(guarded) > 20
    for rule in guarded:
        path = re.sub(r"<any\((\w+).*?>", r"\1", rule.rule.replace("<id>", job.id))
        path = re.sub("<.*?>", "host", path)
        for method in rule.methods:
            response = web.nobody.open(path, method=method, headers=headers)
            if path.startswith(("/api/", "/metrics")) or response.status_code != 303:
                assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            else:
                assert response.location.startswith("/login"), path
            assert "job.py" not in response.text
    assert web.store.jobs.get(job.id).state == "queued"


@pytest.mark.parametrize("path", ["/healthz", "/openapi.json", "/login", "/static/base.css", "/ace/ace.js"])
def test_the_open_routes_need_no_token(web, path):
    with web.nobody.get(path) as response:
        assert response.status_code == 200


def test_a_token_names_its_user_until_it_is_revoked(web):
    assert web.ada.get("/api/v1/me").json.items() >= {"user": "ada", "role": "user"}.items()
    web.store.tokens.revoke("ada")
    assert "revoked" in problem(web.ada.get("/api/v1/me"), 401)
    assert web.admin.get("/api/v1/me").json["role"] == "admin"


def test_a_teammate_reads_a_job_but_cannot_cancel_it(web):
    job = web.store.jobs.submit("ada", script())
    assert web.bob.get(f"/api/v1/jobs/{job.id}").json["user"] == "ada"
    assert "Only they or an admin" in problem(web.bob.post(f"/api/v1/jobs/{job.id}/cancel"), 403)
    assert web.bob.post(f"/jobs/{job.id}/cancel").status_code == 403
    assert web.store.jobs.get(job.id).state == "queued"


@pytest.mark.parametrize("who", ["ada", "admin"])
def test_the_owner_or_an_admin_cancels(web, who):
    job = web.store.jobs.submit("ada", script())
    reply = getattr(web, who).post(f"/api/v1/jobs/{job.id}/cancel").json
    assert (reply["verdict"], reply["summary"]) == ("cancelled", f"Cancelled by {who}.")


@pytest.mark.parametrize("action", ["drain", "resume", "forget"])
def test_only_an_admin_changes_workers(web, action):
    assert "admin" in problem(web.ada.post(f"/api/v1/workers/host/{action}"), 403)


def test_an_admin_drains_resumes_and_forgets(web):
    def states(path):
        workers = web.admin.post(f"/api/v1/workers/host/{path}").json["workers"]
        return [device["state"] for worker in workers for device in worker["devices"]]

    assert states("drain?device=emulator0") == ["drained"]
    assert states("resume") == ["idle"]
    assert "npu9" in problem(web.admin.post("/api/v1/workers/host/drain?device=npu9"), 404)
    assert "device" in problem(web.admin.post("/api/v1/workers/host/drain?device="), 422)
    assert states("forget") == []


def test_a_cookie_reads_the_api_but_cannot_write_to_it(web):
    job = web.store.jobs.submit("ada", script())
    web.nobody.post("/login", data={"token": web.tokens["ada"]})
    assert web.nobody.get(f"/api/v1/jobs/{job.id}").status_code == 200
    problem(web.nobody.post(f"/api/v1/jobs/{job.id}/cancel"), 401)
