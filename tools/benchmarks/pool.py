"""What a user of a whole pool waits for. Each function yields figures, and checks every verdict that it times."""

import os
import shutil
import statistics
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from tests.support.helpers import KERNELS
from tests.support.pool_fixtures import Pool
from tests.support.runner_fixtures import run_in
from tools.benchmarks.empty_task import empty_task
from tools.benchmarks.figures import Figure, milliseconds

THREADS = min(len(os.sched_getaffinity(0)), 8)
PAUSE_SECONDS = 0.05
"""Between timed calls, so that each finds the machine idle, as a person's job does."""


class Bench:
    def __init__(self, pool):
        self.pool, self.client = pool, pool.client()
        self.empty = self.script("")

    def script(self, source):
        path = self.pool.home / f"script{len(source)}.py"
        path.write_text(source)
        return path

    def run(self, path, verdict, **params):
        result = self.client.submit(path, **params).result()
        assert result.verdict == verdict, result.summary
        return result

    def run_empty(self):
        self.run(self.empty, "unverified")


@contextmanager
def bench(packages=None, **settings):
    with tempfile.TemporaryDirectory() as home:
        pool = Pool(Path(home), **{"job_threads": THREADS} | settings)
        pool.environment |= {"PYTHONPATH": packages} if packages else {}
        try:
            yield Bench(pool.start())
        finally:
            pool.stop()


def medians(rounds, *actions):
    """The actions take turns, so that a change in the machine's load reaches them all."""

    def timed(action):
        time.sleep(PAUSE_SECONDS)
        return milliseconds(action)

    return map(statistics.median, zip(*([timed(action) for action in actions] for _ in range(rounds)), strict=True))


def kernels():
    files = {"kernels/gemm_relu.py": KERNELS / "gemm_relu.py"}
    if samples := os.environ.get("NPUQ_TEST_SAMPLES"):
        files["the sample gemm_relu.py"] = Path(samples, "gemm_relu.py")
    with bench() as on:
        for name, path in files.items():
            yield from _kernel(on, name, path)


def _kernel(on, name, path):
    def fresh():
        spec = SandboxSpec("emulator", limits=Limits(threads=THREADS), cold=True)
        with tempfile.TemporaryDirectory() as cache, ProcessSandbox(spec, cache=Path(cache)) as sandbox:
            assert run_in(sandbox, path, {"m": 256}).verdict == "passed"

    def submit(cached):
        assert on.run(path, "passed", m=256).kernels[0].compile.cached == cached

    def unseen():
        shutil.rmtree(on.pool.home / "cache" / "builds", ignore_errors=True)
        submit(cached=False)

    baseline, first, again = medians(9, fresh, unseen, lambda: submit(cached=True))
    yield Figure(f"{name}, m=256, never seen before", first, "ms", baseline, "aim <= 0.12")
    yield Figure(f"{name}, m=256, again", again, "ms", baseline, "aim <= 0.06")


def overhead():
    with bench() as on, empty_task((on.pool.home / "data/pool/redis-url").read_text()) as round_trip:
        task, job = medians(200, round_trip, on.run_empty)
        yield Figure("an empty script, submit to verdict", job, "ms", task, "aim <= 15")

        clock = on.script("import time\nN = 0\nprint(time.monotonic())")
        jobs = on.client.sweep(clock, n=range(200))
        jobs[-1].result()
        gaps = [later - earlier for earlier, later in pairwise(float(job.logs()) for job in jobs)]
        yield Figure("device idle between two queued jobs", statistics.median(gaps) * 1000, "ms", task, "aim <= 10")

        ticks = on.script("import time\nfor _ in range(50):\n    time.sleep(0.1)\n    print(time.monotonic())")
        pieces = on.client.submit(ticks).logs(follow=True)
        delays = [time.monotonic() - float(line) for piece in pieces for line in piece.split()]
        yield Figure("a printed line, to the client", statistics.median(delays) * 1000, "ms", task)

        sleeper = on.script("import time\nprint('begun')\ntime.sleep(600)")
        cancels = [_time_to_cancel(on.client.submit(sleeper)) for _ in range(20)]
        yield Figure("cancel, to the verdict of a running job", statistics.median(cancels), "ms", task)


def _time_to_cancel(job):
    def cancel():
        job.cancel()
        assert job.result().verdict == "cancelled"

    next(job.logs(follow=True))
    return milliseconds(cancel)


def docker():
    if not (image := os.environ.get("RUNNER_IMAGE")):
        print("The Docker sandbox is left out: RUNNER_IMAGE names no runner image.")
        return
    with (
        bench() as plain,
        bench(sandbox="docker", emulator_image=image, worker_name=f"bench{os.getpid()}") as contained,
    ):
        process, container = medians(200, plain.run_empty, contained.run_empty)
        yield Figure("an empty script in the Docker sandbox", container, "ms", process, "aim <= 1.5")


def memory():
    with bench() as on:

        def after(jobs):
            for index in range(jobs):
                if index % 50:
                    on.run_empty()
                else:
                    on.run(KERNELS / "gemm_relu.py", "passed", m=128)
            time.sleep(1)
            return _resident_mib(on.pool)

        early, late = after(200), after(1800)
        for part in early:
            yield Figure(f"memory of the {part} after 2,000 jobs", late[part], "MiB", early[part], "aim <= 1.1")


def _resident_mib(pool):
    parts = {"service": "serve", "worker": "worker", "warm parent": "npuq_runner"}
    return {
        part: sum(each.memory_info().rss for each in pool.processes() if word in each.cmdline()) / 2**20
        for part, word in parts.items()
    }
