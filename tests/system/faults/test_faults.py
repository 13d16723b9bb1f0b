"""Nothing is lost, and nothing finishes twice. NPUQ_TEST_SEED and NPUQ_TEST_JOBS vary the long run."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from npuq import Options
from tests.support.helpers import wait_until
from tests.system.faults.chaos import Team

JOB = Path(__file__).with_name("job.py")
LONG_RUN = int(os.environ.get("NPUQ_TEST_JOBS", "300"))
ENDINGS = ["passed"] * 6 + ["mismatch", "runtime_error", "timeout", "cancelled"]


def see_through(client, number, ending, folder):
    """Use the client as a person would, with no retry of our own. Returns the job, its log as streamed, and its end."""
    options = Options(timeout=1 if ending == "timeout" else None)
    job = client.submit(JOB, options=options, number=number, ending=ending, folder=str(folder))
    if ending == "cancelled":
        time.sleep(number % 3)
        job.cancel()
    return job, "".join(job.logs(follow=True)), job.result()


def check_log(job, streamed, result):
    assert streamed == job.logs()
    if result.verdict in ("passed", "mismatch", "runtime_error") and not any(
        finding.code == "log_dropped" for finding in result.findings
    ):
        last_attempt = streamed.rpartition("The job runs again.\n")[2]
        assert last_attempt == "".join(f"{result.params['number']}.{line}\n" for line in range(5))


@pytest.mark.parametrize(
    ("jobs", "workers", "rounds"),
    [
        (28, 2, 1),
        pytest.param(LONG_RUN, 3 if LONG_RUN < 1000 else 8, 5, marks=[pytest.mark.long, pytest.mark.timeout(7200)]),
    ],
)
def test_every_job_ends_in_one_right_verdict(tmp_path, own_redis, jobs, workers, rounds):
    random = Random(int(os.environ.get("NPUQ_TEST_SEED", "1")))
    endings = [random.choice(ENDINGS) for _ in range(jobs)]
    faults = [fault for _ in range(rounds) for fault in random.sample(Team.FAULTS, len(Team.FAULTS))]
    team, running = Team(tmp_path, own_redis, workers), {}
    marks = tmp_path / "marks"
    people = ThreadPoolExecutor(min(jobs, 500))

    def submit(numbers, apart):
        for number in numbers:
            running[number] = people.submit(see_through, clients[number % 3], number, endings[number], marks)
            time.sleep(apart)

    try:
        team.start()
        clients = [team.client(user) for user in ("ann", "bob", "cat")]
        for turn, fault in enumerate(faults):
            # Each fault meets jobs that are running, waiting and being submitted.
            first, *others = range(turn, jobs, len(faults))
            endings[first] = "passed"
            submit([first], apart=0)
            submitting = people.submit(submit, others, apart=min(0.15, 3 / len(others)))
            fault(team, random)
            submitting.result()
            wait_until(lambda: sum(not future.done() for future in running.values()) < 100, "the queue", seconds=600)

        for number, future in running.items():
            job, streamed, result = future.result()
            assert result.verdict == endings[number], result
            assert job.status() == result
            check_log(job, streamed, result)
        figures = team.store.statistics()
    finally:
        people.shutdown(wait=False)
        codes = team.stop()

    assert (figures.submitted, figures.verdicts) == (jobs, Counter(endings))
    accepted = Counter(record["job"] for worker in team.workers for record in worker.records("job finished"))
    assert max(accepted.values()) == 1
    assert figures.lost_leases > 0, "no fault met a running job"
    assert not list(marks.glob("*.overlap")), "a device ran two jobs at once"
    assert codes == [0] * len(codes)
    wait_until(lambda: not team.processes(), "every process to end")
    print(f"{jobs} jobs, {len(faults)} faults, {figures.lost_leases} lost leases")
