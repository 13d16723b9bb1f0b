"""A whole real pool, started as users start it: with `npuq up`."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from npuq import Client
from tests.support.helpers import clean_environment, wait_until
from tests.support.runner_fixtures import TRITON

_NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"


class Pool:
    """`npuq up` in its own NPUQ_HOME. Keywords are settings: `Pool(folder, max_waiting_jobs=2)`."""

    def __init__(self, home, python=sys.executable, **settings):
        self.home, self.python = home, python
        self.environment = clean_environment(home=home, **{"emulator_slots": 1, "job_threads": 1, **settings})
        """In this environment the `npuq` command finds the pool, by its saved login."""
        # The plugins that test npuq would add seconds to each pytest job.
        self.environment |= {"NPUQ_JOB_VARIABLES": _NO_PLUGINS, _NO_PLUGINS: "1"}
        self.process = self.url = self.token = None

    @property
    def output(self):
        return (self.home / "up.log").read_text()

    def launch(self, port=0):
        self.home.mkdir(parents=True, exist_ok=True)
        if TRITON.is_dir() and not (link := self.home / "data/triton").exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(TRITON.parent)
        with (self.home / "up.log").open("w") as log:
            command = [self.python, "-m", "npuq", "up", "--port", str(port)]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        return self

    def start(self, port=0):
        self.launch(port)
        wait_until(lambda: "is ready" in self.output or self.process.poll() is not None, "`npuq up`", seconds=240)
        assert self.process.poll() is None, self.output
        self.url, self.token = re.search(r"(http://\S+)/login#token=(\S+)", self.output).groups()
        return self

    def client(self):
        return Client(url=self.url, token=self.token)

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(120)


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    """One emulator slot, shared by all tests: leave it as you found it. The token is an admin's."""
    running = Pool(tmp_path_factory.mktemp("pool"))
    try:
        yield running.start()
    finally:
        running.stop()


@pytest.fixture
def make_pool(tmp_path):
    """`make_pool(**settings).start()`: a pool of this test's own, which it may stop and start again."""
    pools = []

    def make(**settings):
        pools.append(Pool(tmp_path / "home", **settings))
        return pools[-1]

    yield make
    for made in pools:
        if made.process:
            made.stop()
