"""Real `npuq worker` processes around the bare runner, so that they start without importing torch."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.helpers import clean_environment, wait_until
from tests.support.redis_fixtures import script
from tests.support.sandbox_fixtures import BARE_RUNNER

PASS = "reporter.send('check', check={'passed': True}); finish('passed')\n"
"""The last line of a bare job that passes."""


class WorkerProcess:
    """Keywords are settings. `variables` reach the worker and its jobs."""

    def __init__(self, folder, redis_url, name="host", variables=None, command=None, **settings):
        variables = {"PYTHONPATH": str(BARE_RUNNER)} | (variables or {})
        defaults = {"sandbox": "process", "emulator_slots": 1, "job_threads": 1, "job_uids": 0}
        defaults["job_variables"] = " ".join(variables)
        settings = defaults | {"home": folder, "redis_url": redis_url, "worker_name": name} | settings
        self.environment = clean_environment(**settings) | variables
        self._command = command or [sys.executable, "-m", "npuq", "worker"]
        self.name, self.process, self._log = name, None, folder / f"{name}.log"

    def use_disk(self, disk):
        self.disk, self._command = disk, [*disk.enter, *self._command]
        self.environment["TMPDIR"] = str(disk.folder)

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self.environment, stdout=log, stderr=log)
        return self

    @property
    def output(self):
        return self._log.read_text()

    def records(self, message=""):
        whole_lines = self.output.split("\n")[:-1]
        return [record for record in map(json.loads, whole_lines) if record["message"].startswith(message)]

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(number)
        return self.process.wait(120)


class Bench:
    """A store, and the workers that a test starts on it."""

    def __init__(self, folder, store):
        self.folder, self.store, self.workers = folder, store, []

    def launch(self, name="host", disk=None, **settings):
        settings = {"redis_url": self.store.settings.redis_url.get_secret_value()} | settings
        self.workers.append(worker := WorkerProcess(self.folder, name=name, **settings))
        if disk:
            worker.use_disk(disk)
        return worker.start()

    def start(self, name="host", **settings):
        """Returns once the worker's devices have been probed."""
        worker = self.launch(name, **settings)

        def is_ready():
            assert worker.process.poll() is None, worker.output
            states = {device.state for device in self.devices(name).values()}
            return states and not states & {"starting", "offline"}

        wait_until(is_ready, "the worker", seconds=240)
        return worker

    def devices(self, name="host"):
        workers = self.store.pool.workers().workers
        return {device.name: device for worker in workers if worker.name == name for device in worker.devices}

    def submit(self, source=PASS, **options):
        return self.store.jobs.submit("ann", script(textwrap.dedent(source), **options)).id

    def result(self, job):
        return wait_until(lambda: (found := self.store.jobs.get(job)).state == "done" and found, "a verdict", 240)

    def wait_for_output(self, job, text, times=1):
        return wait_until(lambda: (log := self.store.jobs.log(job)[0]).count(text) >= times and log, repr(text))

    def close(self):
        for worker in self.workers:
            worker.stop()
            print(worker.output)


@pytest.fixture
def bench(tmp_path, store):
    made = Bench(tmp_path, store)
    yield made
    made.close()
