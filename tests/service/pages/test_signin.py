import re
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.redis_fixtures import script


def sign_in(web, name="ada", client=None, **fields):
    return (client or web.nobody).post("/login", data={"token": web.tokens[name], **fields})


def csrf(client):
    return re.search(r'name="csrf" value="(\w+)"', client.get("/").text)[1]


def test_the_cookie_is_hidden_from_scripts_and_other_sites(web):
    flags = sign_in(web).headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(flags)
    assert "Secure" not in flags


def test_behind_tls_the_cookie_is_secure(make_web):
    assert "; Secure" in sign_in(make_web(public_url="https://npu.example")).headers["Set-Cookie"]


def test_two_pools_on_one_host_have_their_own_cookies(web):
    replies = [web.nobody.post(f"http://localhost:{port}/login", data={"token": web.tokens["ada"]}) for port in (1, 2)]
    assert [reply.headers["Set-Cookie"].partition("=")[0] for reply in replies] == ["npuq_1", "npuq_2"]


def test_signing_in_returns_to_the_page_asked_for(web):
    wanted = "/?path=%E6%A0%B8+1.py&verdict=mismatch"
    [kept] = parse_qs(urlsplit(web.nobody.get(wanted).location).query)["next"]
    assert sign_in(web, next=kept).location == wanted


@pytest.mark.parametrize(
    "elsewhere", ["https://a.example", "//a.example", "/\\a.example", "/\t/a.example", "/\r\nX: 1"]
)
def test_signing_in_never_leads_to_another_site(web, elsewhere):
    assert sign_in(web, next=elsewhere).location == "/"


def test_a_wrong_token_is_told_so_and_keeps_its_destination(web):
    response = web.nobody.post("/login", data={"token": "口令", "next": "/pool"})
    assert (response.status_code, response.headers.get("Set-Cookie")) == (401, None)
    assert "not known here" in response.text
    assert 'value="/pool"' in response.text


def test_a_stranger_cannot_make_the_service_read_a_large_form(web):
    assert web.nobody.post("/login", data={"token": "x" * 100_000}).status_code == 413


def test_signing_out_or_revoking_ends_a_sign_in(web):
    sign_in(web)
    web.nobody.post("/logout", data={"csrf": csrf(web.nobody)})
    assert web.nobody.get("/").location == "/login"
    sign_in(web)
    assert web.nobody.get("/").status_code == 200
    web.store.tokens.revoke("ada")
    assert web.nobody.get("/").location == "/login"


def test_every_form_needs_the_proof_of_its_own_sign_in(web):
    job, other = web.store.jobs.submit("admin", script()), web.app.test_client()
    sign_in(web, "admin")
    sign_in(web, "bob", other)
    forms = [rule.rule for rule in web.app.url_map.iter_rules() if "POST" in rule.methods]
    paths = [path.replace("<id>", job.id) for path in forms if not path.startswith(("/api/", "/login"))]
    paths = [re.sub("<worker>.*", "host/drain", path) for path in paths]
    assert len(paths) >= 5
    for path in paths:
        for fields in ({}, {"csrf": ""}, {"csrf": "é"}, {"csrf": csrf(other)}):
            assert web.nobody.post(path, data=fields).status_code == 403, path
    assert web.store.jobs.get(job.id).state == "queued"
    assert web.nobody.post(f"/jobs/{job.id}/cancel", data={"csrf": csrf(web.nobody)}).status_code == 303
    assert web.store.jobs.get(job.id).verdict == "cancelled"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://a.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 303),
        ({"Origin": "http://localhost"}, 303),
    ],
)
def test_another_site_cannot_sign_a_browser_in(web, headers, status):
    assert web.nobody.post("/login", data={"token": web.tokens["ada"]}, headers=headers).status_code == status


@pytest.mark.parametrize("path", ["/", "/login", "/jobs/nope", "/api/v1/me"])
def test_the_content_security_policy_is_strict(web, path):
    directives = [part.split() for part in web.ada.get(path).headers["Content-Security-Policy"].split(";")]
    assert ["default-src", "'none'"] in directives
    assert {source for _, *sources in directives for source in sources} == {"'none'", "'self'"}
