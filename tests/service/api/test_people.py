"""Tokens, shares and deletion, as the command line reaches them."""

import pytest

from tests.support.cli_fixtures import Command
from tests.support.helpers import clean_environment, wait_until
from tests.support.redis_fixtures import script
from tests.support.web_fixtures import bearer, problem


@pytest.fixture
def as_user(server, tokens, tmp_path):
    return lambda name: Command(
        tmp_path, clean_environment(home=tmp_path, url=server.url, token=tokens.get(name, name))
    )


def test_an_admin_manages_tokens_through_the_api(as_user):
    admin = as_user("admin")
    second = admin("token", "create", "ada", "--expires", "90d", "--api").stdout.strip()
    me = as_user(second).json("whoami")
    assert (me["user"], me["role"], bool(me["expires"])) == ("ada", "user", True)
    assert "Only an admin" in as_user(second)("token", "list", "--api", code=2).stderr
    assert f"{me['token']}  last used" in admin("token", "list", "--api").stdout
    admin("token", "revoke", me["token"], "--api")
    as_user(second)("whoami", code=2)
    assert as_user("ada")("whoami").stdout.startswith("ada (user) at http://")


def test_a_read_only_token_changes_nothing_and_an_expired_one_says_so(web):
    reader = bearer(web.store.tokens.create("ada", "read-only"))
    job = web.store.jobs.submit("ada", script())
    assert [web.nobody.get(path, headers=reader).status_code for path in ("/metrics", f"/jobs/{job.id}")] == [200] * 2
    for rule in web.app.url_map.iter_rules():
        for method in rule.methods - {"GET", "HEAD", "OPTIONS"} if not rule.endpoint.startswith("signin") else ():
            path = rule.build({name: "drain" if name == "action" else job.id for name in rule.arguments})[1]
            assert web.nobody.open(path, method=method, headers=reader).status_code == 403, rule
    brief = bearer(web.store.tokens.create("ada", expires_in=0.01))
    refusal = wait_until(lambda: (reply := web.nobody.get("/api/v1/me", headers=brief)).status_code == 401 and reply)
    assert "expired on" in problem(refusal, 401)


def test_shares_show_in_the_usage(as_user, store, hand_worker):
    store.jobs.submit("ada", script())
    hand_worker.run_next()
    as_user("ada")("share", "ada", "--weight", 9, code=2)
    as_user("admin")("share", "ci", "--weight", 0.3, "--max-running", 2)
    ada, ci = as_user("bob").json("usage", "--since", "7d")
    assert (ada["jobs"], ada["weight"], ci["weight"], ci["max_running"]) == (1, 1, 0.3, 2)
    assert "7d" in as_user("bob")("usage", "--since", "a week", code=2).stderr


def test_a_deleted_job_leaves_nothing_of_its_secret(as_user, store, hand_worker, redis_server):
    done, waiting = (store.jobs.submit("ada", script("hunter2", params={"key": "hunter2"})) for _ in range(2))
    hand_worker.finish(hand_worker.claim(), artifacts={"a": b"hunter2"})
    assert "Only they or an admin" in as_user("bob")("delete", done.id, code=2).stderr
    as_user("ada")("delete", done.id)
    assert store.jobs.files(waiting.id)
    as_user("admin")("delete", waiting.id)
    kinds = {key.split(b":")[1] for key in redis_server.client.keys("npuq:*")}
    assert not kinds & {b"job", b"spec", b"outcome", b"events", b"artifacts", b"bundle", b"index"}
    assert store.statistics().finished_bytes == 0


def test_several_jobs_or_a_users_are_cancelled_at_once(as_user, store, hand_worker):
    ids = [store.jobs.submit(user, script()).id for user in ("ada", "ada", "ada", "ada", "bob")]
    assert [job["id"] for job in as_user("ada").json("cancel", *ids[:2])] == ids[:2]
    assert {job["id"] for job in as_user("admin").json("cancel", "--user", "ada")} == set(ids[2:4])
    assert store.jobs.get(ids[4]).state == "queued"
