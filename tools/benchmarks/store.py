"""What the store can bear, with no HTTP and no sandbox. Run as a module, it is a worker whose jobs do no work."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from npuq.models.request import SweepSubmission
from npuq_pool.settings import Settings
from npuq_pool.store import Store
from npuq_worker.commands.worker import worker
from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from npuq_worker.slots import device
from npuq_worker.stages import Execution
from tests.support.helpers import KERNELS, clean_environment, wait_until
from tests.support.redis_fixtures import HandWorker, RedisServer, script
from tests.support.runner_fixtures import run_in
from tools.benchmarks.empty_task import empty_task, make_app
from tools.benchmarks.figures import Figure, milliseconds

USERS = [f"user{number}" for number in range(20)]
SLOTS = 64


@contextmanager
def new_store(durable):
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder), durable).start()
        try:
            with closing(Store(Settings(redis_url=server.url, max_waiting_jobs=10**6))) as store:
                yield store, server
        finally:
            server.kill()


def submit(store, user, submission):
    return store.jobs.submit(user, submission, idempotency_key=uuid.uuid4().hex)


def scale(finished=100_000, waiting=10_000, rounds=150):
    """With no append-only file, whose flushes would hide the store's own work."""
    with new_store(durable=False) as (small, _), new_store(durable=False) as (large, _):
        pools = [_Crowded(small, finished // 10, waiting // 10), _Crowded(large, finished, waiting)]
        for user in USERS * rounds:
            for pool in pools:
                pool.take_turn(user)
    for call in pools[0].times:
        baseline, figure = (statistics.quantiles(pool.times[call], n=100)[-1] * 1000 for pool in pools)
        yield Figure(
            f"{call} at p99, {finished:,} stored and {waiting:,} waiting", figure, "us", baseline, "aim <= 1.5"
        )


class _Crowded:
    def __init__(self, store, finished, waiting):
        self._store, self._worker = store, HandWorker(store)
        self.times = {"submit": [], "claim": [], "list": [], "filtered list": []}

        def add(each, **options):
            sweep = SweepSubmission(path="k.py", source="", axes={"n": list(range(each))}, options=options)
            for user in USERS:
                store.jobs.sweep(user, sweep)

        # Most jobs end by their queue timeout, which fills the same keys and indexes in far fewer calls.
        for _ in range(finished // (50 * len(USERS))):
            add(45, queue_timeout=0.001)
            time.sleep(0.002)
            store.housekeeping.run_once()
            add(5)
            while self._worker.run_next("mismatch"):
                pass
        for _ in range(waiting // (5 * len(USERS))):
            add(5)
        states = store.statistics().states
        assert (states["done"], states["queued"]) == (finished, waiting)

    def take_turn(self, user):
        """One job comes and one goes, so the queue keeps its length."""
        jobs, leases, submission = self._store.jobs, [], script()
        calls = {
            "submit": lambda: submit(self._store, user, submission),
            "claim": lambda: leases.append(self._worker.claim()),
            "list": lambda: jobs.list(limit=20),
            "filtered list": lambda: jobs.list(user=user, verdict="mismatch", limit=20),
        }
        for name, call in calls.items():
            self.times[name].append(milliseconds(call))
        assert self._worker.finish(*leases)


def throughput(count=1000):
    """One sender, one message at a time, to one worker process, on a Redis that flushes every write, like a pool's."""
    submission = script()
    with new_store(durable=True) as (store, server), empty_task(server.url) as round_trip, _idle_worker(store):
        app = make_app(server.url)

        def tasks():
            for _ in range(count):
                app.send_task("nothing", ignore_result=True)
            round_trip()

        def jobs():
            for user in itertools.islice(itertools.cycle(USERS), count):
                submit(store, user, submission)
            while len(set(server.client.hmget("npuq:counters", "submitted", "verdict:passed"))) > 1:
                time.sleep(0.005)

        def measure(work):
            before = _cpu_seconds(server)
            return count / milliseconds(work) * 1000, (_cpu_seconds(server) - before) / count * 1e6

        rounds = [(*measure(tasks), *measure(jobs)) for _ in range(5)]
        task_rate, task_cpu, job_rate, job_cpu = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(f"jobs a second, with {SLOTS} slots that do no work", job_rate, "/s", task_rate, "aim >= 0.3")
    yield Figure("Redis's CPU time for each such job", job_cpu, "us", task_cpu)


def _cpu_seconds(server):
    cpu = server.client.info("cpu")
    return cpu["used_cpu_sys"] + cpu["used_cpu_user"]


@contextmanager
def _idle_worker(store):
    def is_ready():
        return [each.state for host in store.pool.workers().workers for each in host.devices] == ["idle"] * SLOTS

    url = store.settings.redis_url.get_secret_value()
    environment = clean_environment(redis_url=url, sandbox="process", devices="none", emulator_slots=SLOTS)
    with subprocess.Popen([sys.executable, "-m", __name__], env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready, "the worker")
            yield
        finally:
            process.terminate()


def size(count=2048):
    """Each job has a source of its own, and what one real run of that source left: outcome, log and artifacts."""
    jobs = {"an empty script": "", "kernels/gemm_relu.py": (KERNELS / "gemm_relu.py").read_text()}
    spec = SandboxSpec("emulator", limits=Limits(threads=1))
    with tempfile.TemporaryDirectory() as cache, ProcessSandbox(spec, cache=Path(cache)) as sandbox:
        runs = {name: run_in(sandbox, source) for name, source in jobs.items()}
    for name, ran in runs.items():
        with new_store(durable=False) as (store, server):
            _fill(store, jobs[name], ran, range(count))
            before = server.client.info("memory")["used_memory"], store.statistics().finished_bytes
            _fill(store, jobs[name], ran, range(count, 2 * count))
            after = server.client.info("memory")["used_memory"], store.statistics().finished_bytes
        used, budgeted = ((late - early) / count for early, late in zip(before, after, strict=True))
        yield Figure(f"Redis per finished job (baseline: as budgeted): {name}", used, "bytes", budgeted)


def _fill(store, source, ran, numbers):
    host = HandWorker(store)
    events = [Event(type="stage", stage=stage) for stage in ran.stages] + [Event(type="log", text=ran.log)]
    for number in numbers:
        submit(store, "ann", script(f"{source}# {number}"))
        store.leases.finish(host.claim(), ran.outcome, ran.files, events)


if __name__ == "__main__":
    device.execute = lambda *_: Execution(Outcome(verdict="passed"))
    worker()
