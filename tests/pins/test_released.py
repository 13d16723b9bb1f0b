"""What releases offered and stored. Each dump was written by the release that it is named after."""

import json
from pathlib import Path

import pytest

from npuq.models.outcome import Outcome
from npuq_pool.settings import Settings
from tests.pins.surface import surface
from tests.pool.test_gates import History, kernel
from tests.support.redis_fixtures import HandWorker
from tests.support.worker_fixtures import Bench

RELEASED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
KEEP = {"keep_seconds": 1e9}


def test_the_surface_is_pinned(web):
    """Add each new name to surface.txt. To take one out breaks users, and needs an upgrade step in CHANGELOG.md."""
    assert surface(web.nobody.get("/openapi.json").json, Settings.model_fields) == RELEASED


@pytest.fixture
def restore(redis_server, make_store):
    def restore(release):
        dump = json.loads(Path(__file__).with_name(f"redis-{release}.json").read_text())
        for command in dump["commands"]:
            redis_server.client.execute_command(*(str(word).encode("latin-1") for word in command))
        return make_store(**KEEP), dump

    return restore


def holds(now, stored):
    """Whether all that was stored is still there. A document may have gained fields."""
    if isinstance(stored, dict):
        return all(holds(now[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@pytest.mark.parametrize("release", ["6cb52f8", "0862833"])
def test_jobs_tokens_and_workers_open_whole(restore, release):
    store, dump = restore(release)
    for stored, job in zip(dump["jobs"], store.jobs.list().jobs, strict=True):
        assert holds(store.jobs.get(job.id).model_dump(mode="json"), stored)
    assert store.tokens.authenticate(dump["token"]).name == "ann"
    assert [worker.name for worker in store.pool.workers().workers] == ["ascend", "laptop"]


def test_so_do_logs_artifacts_and_files(restore):
    store, _ = restore("6cb52f8")
    [done] = store.jobs.list(verdict="passed").jobs
    assert (store.jobs.log(done.id)[0], store.jobs.artifact(done.id, "out.txt")) == ("hello\n", b"kept")
    assert [file.path for file in store.jobs.files(done.id)] == ["完成.py"]


def test_the_jobs_that_were_left_unfinished_run(restore, tmp_path):
    store, dump = restore("6cb52f8")
    ascend = HandWorker(store, "ascend", devices=("a2",), rehearses=True)
    assert store.jobs.get(ascend.run_next()).path == "rehearsed.py"
    bench = Bench(tmp_path, store)
    try:
        bench.start(lease_seconds=2, **KEEP)
        assert [bench.result(job["id"]).verdict for job in dump["jobs"]] == ["passed"] * 6
    finally:
        bench.close()


def test_jobs_that_waited_under_a_numbered_route_find_a_worker(restore):
    store, _ = restore("0862833")
    laptop, ascend = HandWorker(store, "laptop"), HandWorker(store, "ascend", devices=("a2",))
    store.housekeeping.run_once()
    assert store.jobs.get(laptop.run_next()).path == "strict.py"
    store.leases.release(laptop.claim(), "sanitized", "", sanitized=Outcome())
    assert store.jobs.get(ascend.run_next()).path == "sanitized.py"
    assert store.jobs.waiting()[1] == 0


def test_a_job_that_passed_still_serves_as_a_baseline(restore):
    store, dump = restore("0862833")
    history = History(store, worker := HandWorker(store, "laptop"))
    store.housekeeping.run_once()
    for job in dump["jobs"][:2]:
        store.jobs.cancel(job["id"], "ann")
    assert worker.claim() is None
    found = history.gate(kernel("mul", 1024, M=4, N=256, bm=128), branch="topic", args=["-k", "mul"])
    assert (found.state, found.baselines, found.changes[0].before) == ("failed", [dump["jobs"][-1]["id"]], 256)


def test_stored_variables_are_hidden_from_others(restore):
    store, _ = restore("0862833")
    assert "hf_madeup123" in store.jobs.seen_by("ann").list().model_dump_json()
    assert "hf_madeup123" not in store.jobs.seen_by("bob").list().model_dump_json()
