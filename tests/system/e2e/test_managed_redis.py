"""A service and a worker on a Redis that someone else runs: an ordinary user, and a password that we did not choose."""

import shutil

import pytest

from npuq import Source
from tests.support.redis_fixtures import RedisServer
from tests.support.worker_fixtures import PASS
from tests.system.faults.chaos import Team


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_a_job_passes_through_celery(tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    server = RedisServer(tmp_path, program=program, password="12;a/b#c?d@e:[f").start()
    team = Team(tmp_path, server, workers=1)
    try:
        team.start()
        client = team.client("ann")
        jobs = [client.submit(Source(f"print({number})\n{PASS}")) for number in range(3)]
        assert [(job.result(60).verdict, job.logs()) for job in jobs] == [("passed", f"{n}\n") for n in range(3)]
        output = team.workers[0].output
        assert "does not say how it is set up" in output
        assert not any(words in output for words in ("without Celery", "Traceback", "12;a"))
    finally:
        team.stop()
        server.kill()
