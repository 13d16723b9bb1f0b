"""`--env` values are seen by their owner alone."""

import re

import pytest

from npuq.models.job import Event
from npuq_pool.store.records import PIECE_CHARACTERS
from tests.support.redis_fixtures import script

SECRET = "hf_madeup123"


@pytest.fixture
def job(web, hand_worker):
    """It prints the value everywhere, once across two events."""
    for padding in ("", "x" * 5000):
        env = {"HF_TOKEN": SECRET, "PAD": padding}
        job = web.store.jobs.submit("ada", script(env=env, label={"branch": "main"})).id
        lease = hand_worker.claim()
        log = Event(type="log", text="." * (PIECE_CHARACTERS - 5) + f"{SECRET} and {SECRET}\n")
        web.store.leases.renew(lease, [log])
        said = {"summary": SECRET, "findings": [{"code": "exit", "severity": "note", "message": SECRET}]}
        kernels = [{"name": "k", "compile": {"log": SECRET}}]
        hand_worker.finish(
            lease, artifacts={"out": SECRET.encode()}, kernels=kernels, ran_on={"kind": "emulator"}, **said
        )
    return job


def all_that_is_shown(web, client, job):
    paths = [rule.rule for rule in web.app.url_map.iter_rules() if "GET" in rule.methods]
    paths = [re.sub("<.*name>", "out", path.replace("<id>", job)) for path in paths]
    paths += [f"/submit?job={job}", f"/compare?job={job}&job={job}", f"/api/v1/results?id={job}"]
    shown = {path: client.get(path).get_data(as_text=True) for path in paths}
    shown["baseline"] = client.post(f"/api/v1/jobs/{job}/baseline?label=branch%3Dmain").text
    shown["cancel"] = client.post(f"/api/v1/jobs/{job}/cancel").text
    return shown


def test_no_route_or_page_shows_a_value_to_another(web, job):
    reader = web._client(web.store.tokens.create("ada", "read-only"))
    for client in (web.bob, web.admin, reader):
        shown = all_that_is_shown(web, client, job)
        assert [path for path, text in shown.items() if SECRET[:5] in text or SECRET[5:] in text] == []
        assert client.get(f"/api/v1/jobs/{job}").json["options"]["env"]["HF_TOKEN"] == "[hidden]"
    assert sum(SECRET in text for text in all_that_is_shown(web, web.ada, job).values()) >= 10


def test_another_runs_the_job_again_without_its_variables(web, job):
    envs = [web.store.jobs.seen_by(user).submission(job).options.env for user in ("ada", "bob")]
    assert [env.get("HF_TOKEN") for env in envs] == [SECRET, None]


def test_only_its_owner_or_an_admin_accepts_a_job(web, job):
    assert [each.post(f"/api/v1/jobs/{job}/accept").status_code for each in (web.bob, web.admin)] == [403, 200]
