import json
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from npuq.cli import tokens as commands
from tests.support.helpers import clean_environment, free_port


@pytest.fixture
def npuq(tmp_path, redis_server):
    def run(*words, **settings):
        environment = clean_environment(**{"home": tmp_path, "redis_url": redis_server.url, **settings})
        command = [sys.executable, "-m", "npuq", *words]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in finished.stderr
        return finished

    return run


def test_a_token_is_created_listed_and_revoked(npuq, store, redis_server):
    def token(*words):
        return CliRunner().invoke(commands.token, words, env={"NPUQ_REDIS_URL": redis_server.url})

    [secret] = npuq("token", "create", "张伟", "--admin").stdout.splitlines()
    assert store.tokens.authenticate(secret).role == "admin"
    assert secret.encode() not in repr(redis_server.client.hgetall("npuq:tokens")).encode()
    assert token("list").stdout.split()[:2] == ["张伟", "admin"]
    assert [each["name"] for each in json.loads(token("list", "--json").stdout)] == ["张伟"]
    assert token("revoke", "张伟").exit_code == 0
    assert store.tokens.authenticate(secret) is None


def test_without_redis_there_is_one_clear_message(npuq):
    refused = npuq("token", "list", redis_url=f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    assert refused.returncode == 4
    assert "Redis is not available" in refused.stderr
    assert "hunter2" not in refused.stderr


def test_serve_names_a_port_that_is_taken(npuq):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = npuq("serve", "--port", str(port))
    assert refused.returncode == 2
    assert f"127.0.0.1:{port}: Address already in use" in refused.stderr


def test_serve_refuses_data_of_another_format(npuq, redis_server):
    redis_server.client.set("npuq:format", "99")
    assert "format 99" in npuq("serve", "--port", "0").stderr


def test_the_log_is_json_with_the_jobs_id_and_no_token(server, tokens, hand_worker):
    with server.http(tokens["ada"]) as http:
        job = http.post("/api/v1/jobs", json={"path": "a.py", "source": ""}).json()
    assert any(json.loads(line).get("job") == job["id"] for line in server.log.splitlines())
    assert tokens["ada"] not in server.log
