"""What the first release offered and stored. Both files here were written by that release's own code."""

import json
from pathlib import Path

import pytest

from npuq.models.request import LATER_OPTIONS, POOL_OPTIONS, Options
from npuq_pool.settings import Settings
from tests.pins.surface import surface
from tests.support.redis_fixtures import HandWorker
from tests.support.worker_fixtures import Bench

RELEASED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
DUMP = json.loads(Path(__file__).with_name("redis-format-1.json").read_text())
KEEP = {"keep_seconds": 1e9}


def test_the_surface_only_grows(web):
    assert RELEASED - surface(web.nobody.get("/openapi.json").json, Settings.model_fields) == set()


def test_a_later_option_has_an_edition():
    later = {name for name in Options.model_fields if f"field Options.{name}" not in RELEASED}
    assert later == {*LATER_OPTIONS, *POOL_OPTIONS}


@pytest.fixture
def restored(redis_server, make_store):
    for command in DUMP["commands"]:
        redis_server.client.execute_command(*(str(word).encode("latin-1") for word in command))
    return make_store(**KEEP)


def test_format_1_opens_whole(restored):
    for stored, job in zip(DUMP["jobs"], restored.jobs.list().jobs, strict=True):
        assert job.model_dump(mode="json", include=set(stored)) == stored
    [done] = restored.jobs.list(verdict="passed").jobs
    assert (restored.jobs.log(done.id)[0], restored.jobs.artifact(done.id, "out.txt")) == ("hello\n", b"kept")
    assert [file.path for file in restored.jobs.files(done.id)] == ["完成.py"]
    assert restored.tokens.authenticate(DUMP["token"]).name == "ann"
    assert [worker.name for worker in restored.pool.workers().workers] == ["ascend", "laptop"]


def test_the_jobs_that_it_left_unfinished_run(restored, tmp_path):
    ascend = HandWorker(restored, "ascend", devices=("a2",), rehearses=True)
    assert restored.jobs.get(ascend.run_next()).path == "rehearsed.py"
    bench = Bench(tmp_path, restored)
    try:
        bench.start(lease_seconds=2, **KEEP)
        assert [bench.result(job["id"]).verdict for job in DUMP["jobs"]] == ["passed"] * 6
    finally:
        bench.close()
