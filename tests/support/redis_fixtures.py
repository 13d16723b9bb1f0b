"""A real Redis, a store on it, and devices that a test drives by hand."""

import math
import secrets
import subprocess

import pytest
import redis

from npuq.models.outcome import Outcome
from npuq.models.pool import Device, Worker
from npuq.models.request import Options, Submission
from npuq_pool.routing import routes_of
from npuq_pool.settings import Settings
from npuq_pool.store import Store, connection
from npuq_pool.store.leases import Claimant, Wakeup, new_token
from tests.support.helpers import free_port, wait_until


class RedisServer:
    """It can be killed and started again, on the same port. With `durable`, its data survives that.

    Its `url` is that of an ordinary user, as a managed Redis gives. Only `admin_url` may ask for INFO.
    """

    def __init__(self, folder, durable=False, program="redis-server", password=None):
        self.folder, self.durable, self.program = folder, durable, program
        self.port, self.password = free_port(), password or secrets.token_hex(8)
        self.url = f"redis://npuq:{self.password}@127.0.0.1:{self.port}/0"
        self.admin_url = self.url.replace("npuq:", ":", 1)
        self.client = redis.Redis("127.0.0.1", self.port, 0, self.password, protocol=2, retry=None, socket_timeout=30)
        self.process = None

    def start(self):
        command = [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self.password]
        command += ["--dir", str(self.folder), "--save", "", "--logfile", "redis.log"]
        command += ["--user", "npuq", "on", f">{self.password}", "~*", "&*", "+@all", "-@dangerous"]
        if self.durable:
            command += ["--appendonly", "yes", "--appendfsync", "always"]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture
def redis_server(shared_redis):
    """An empty Redis, shared with other tests: do not stop it."""
    shared_redis.client.config_set("maxmemory", 0)
    shared_redis.client.flushall()
    return shared_redis


@pytest.fixture
def own_redis(tmp_path_factory):
    """A durable Redis that this test may kill and start."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), durable=True).start()
    yield server
    server.kill()


@pytest.fixture
def make_store(redis_server):
    """`make_store(max_waiting_jobs=2)`: a store with these settings. All of one test's stores share their data."""
    stores = []

    def make(**settings):
        stores.append(Store(Settings(**{"redis_url": redis_server.url, **settings})))
        return stores[-1]

    yield make
    for store in stores:
        store.close()


@pytest.fixture
def store(make_store):
    return make_store()


class Clock:
    """Moves the time that the store's scripts see, which is Redis's own."""

    def __init__(self, server, monkeypatch):
        self._client = server.client
        source, line = connection._source, "local now = "
        assert line in source("get")
        skewed = f"{line}(redis.call('GET', 'skew') or 0) + "
        monkeypatch.setattr(connection, "_source", lambda name: source(name).replace(line, skewed, 1))

    def jump(self, seconds):
        """As in an outage: nobody does any housekeeping meanwhile."""
        self._client.incrby("skew", round(seconds * 1000))

    def run(self, seconds, store):
        """With housekeeping all the while."""
        steps = math.ceil(seconds / (store.settings.lease_seconds / 4))
        store.housekeeping.run_once()
        for _ in range(steps):
            self.jump(seconds / steps)
            store.housekeeping.run_once()


@pytest.fixture
def clock(redis_server, monkeypatch):
    """Name it before any fixture that uses a store."""
    return Clock(redis_server, monkeypatch)


def script(source="print('hello')\n", path="job.py", params=None, **options):
    return Submission(path=path, source=source, params=params or {}, options=Options(**options))


class HandWorker:
    """A worker that runs nothing: the test claims and finishes its jobs. Each device is `emulator` or a family."""

    def __init__(self, store, name="host", devices=("emulator",), toolchains=("mainline", "adapter"), rehearses=False):
        self.store, self.name, self.rehearses = store, name, rehearses
        self.document = Worker(
            name=name,
            sandbox="process",
            toolchains={toolchain: {"tilelang": "0.1.16"} for toolchain in toolchains},
            devices=[
                Device(name=f"emulator{index}", kind="emulator")
                if family == "emulator"
                else Device(name=f"npu{index}", kind="npu", family=family, soc=f"Ascend{family.upper()}")
                for index, family in enumerate(devices)
            ],
        )
        self.advertise()

    def advertise(self, online_for=3600, instance="first"):
        return self.store.pool.advertise(self.document, instance, online_for, is_joining=True)

    def claimant(self, index=0):
        device = self.document.devices[index]
        routes = routes_of(device, self.document.toolchains)
        direct = device.kind == "npu" and not self.rehearses
        return Claimant(
            self.name, device.name, device.kind, routes, Wakeup(f"wakeups:{self.name}", device.name), direct
        )

    def claim(self, index=0):
        return self.store.leases.claim(self.claimant(index), new_token())

    def claim_rehearsal(self):
        npus = [device for device in self.document.devices if device.kind == "npu"]
        routes = sorted({route for device in npus for route in routes_of(device, self.document.toolchains)})
        claimant = Claimant(self.name, "compiler0", "compiler", routes, Wakeup(f"wakeups:{self.name}", "compiler0"))
        return self.store.leases.claim(claimant, new_token())

    def finish(self, lease, verdict="passed", artifacts=None, **outcome):
        family = self.document.devices[0].family
        return self.store.leases.finish(lease, Outcome(verdict=verdict, **outcome), artifacts, family=family)

    def run_next(self, verdict="passed", index=0):
        """Claim the next job and finish it. Returns its id, or None if none fits."""
        lease = self.claim(index)
        return lease and self.finish(lease, verdict) and lease.job


@pytest.fixture
def hand_worker(store):
    """Gives the pool one emulator slot, so that it accepts jobs."""
    return HandWorker(store)
