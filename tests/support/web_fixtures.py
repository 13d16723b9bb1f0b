"""The service on a real Redis: within the test's process, or under gunicorn as `npuq serve` runs it."""

import json
import re
import signal
import subprocess
import sys

import httpx
import pytest

from npuq_pool.settings import Settings
from npuq_service.api.context import Service
from npuq_service.app import create_app
from tests.support.helpers import clean_environment, wait_until


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def problem(response, status):
    """Check that the response is a problem document of this status, and return its detail."""
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json"), (
        response.text
    )
    document = json.loads(response.text)
    assert document["status"] == status
    return document["detail"]


class Web:
    """The application, with a test client for each kind of caller."""

    def __init__(self, store, tokens):
        self.service = Service(Settings(**dict(store.settings)))
        self.app = create_app(self.service)
        self.store, self.tokens = store, tokens
        self.nobody = self.app.test_client()
        self.ada, self.bob, self.admin = (self._client(tokens[name]) for name in ("ada", "bob", "admin"))

    def _client(self, token):
        client = self.app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        return client


@pytest.fixture
def tokens(store):
    return {name: store.tokens.create(name, "admin" if name == "admin" else "user") for name in ("ada", "bob", "admin")}


@pytest.fixture
def make_web(make_store, tokens, hand_worker):
    """`make_web(max_waiting_jobs=2)`. The pool has the slot of `hand_worker`."""
    made = []

    def make(**settings):
        made.append(Web(make_store(**settings), tokens))
        return made[-1]

    yield make
    for each in made:
        each.service.store.close()


@pytest.fixture
def web(make_web):
    return make_web()


class Server:
    """`npuq serve`. Keywords are settings."""

    def __init__(self, folder, redis_url, **settings):
        self.log_file = folder / "serve.log"
        self.environment = clean_environment(home=folder, redis_url=redis_url, **settings)
        self.process = self.url = None

    @property
    def log(self):
        return self.log_file.read_text()

    def start(self, port=0):
        with self.log_file.open("w") as log:
            command = [sys.executable, "-m", "npuq", "serve", "--port", str(port)]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None, "`npuq serve`")
        assert self.process.poll() is None, self.log
        self.url = re.search(r"http://127\.0\.0\.1:\d+", self.log)[0]
        with self.http() as http:
            http.get("/healthz")
        return self

    def http(self, token=None):
        headers = bearer(token) if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False, verify=False)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, shared_redis):
    """Not for the whole session: its housekeeping would touch the jobs of the store's own tests."""
    shared_redis.client.flushall()
    running = Server(tmp_path_factory.mktemp("serve"), shared_redis.url).start()
    yield running
    running.stop()


@pytest.fixture
def server(shared_server, redis_server):
    """A service on the Redis of `store`, shared with other tests: do not stop it."""
    return shared_server


@pytest.fixture
def make_server(tmp_path_factory):
    """`make_server(redis_url, **settings).start()`: a service that this test may stop."""
    made = []

    def make(redis_url, **settings):
        made.append(Server(tmp_path_factory.mktemp("serve"), redis_url, **settings))
        return made[-1]

    yield make
    for each in made:
        if each.process:
            each.stop()
