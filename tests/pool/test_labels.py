import pytest

from npuq.models.request import SweepSubmission
from npuq_pool.errors import Missing, Rejected
from tests.pool.test_limits import exists
from tests.support.redis_fixtures import script

pytestmark = pytest.mark.usefixtures("hand_worker")


def finished(store, worker, verdict="passed", params=None, **labels):
    job = store.jobs.submit("ann", script(params=params or {}, label=labels))
    worker.finish(worker.claim(), verdict, ran_on={"kind": "emulator"})
    return job.id


def test_jobs_are_listed_by_all_the_labels_given(store, hand_worker):
    one, two = (finished(store, hand_worker, branch="main", 名字=name) for name in ("a=b", "c"))
    finished(store, hand_worker)
    assert [job.id for job in store.jobs.list(label=["branch=main"]).jobs] == [two, one]
    [job] = store.jobs.list(label=["branch=main", "名字=a=b"]).jobs
    assert (job.id, job.labels, "label" in job.options) == (one, {"branch": "main", "名字": "a=b"}, False)


def test_the_baseline_is_the_newest_earlier_pass_and_prefers_the_same_parameters(store, hand_worker):
    finished(store, hand_worker, branch="main")
    wanted = finished(store, hand_worker, branch="main")
    other = finished(store, hand_worker, params={"tile": 2}, branch="main")
    finished(store, hand_worker, "mismatch", branch="main")
    job, unlike = (finished(store, hand_worker, params=params, branch="topic") for params in ({}, {"tile": 3}))
    finished(store, hand_worker, branch="main")
    assert [store.gates.baseline(each, "branch=main").id for each in (job, unlike)] == [wanted, other]
    with pytest.raises(Missing, match="No earlier job with the label branch=topic"):
        store.gates.baseline(job, "branch=topic")


def test_a_baseline_outlives_its_time_until_a_newer_one_passes(make_store, hand_worker, clock):
    store = make_store(keep_seconds=1000)
    old, newest, topic = (finished(store, hand_worker, branch=name) for name in ("main", "main", "topic"))
    store.gates.baseline(topic, "branch=main")
    for _ in range(3):
        clock.jump(1100)
        store.housekeeping.run_once()
        assert [exists(store, job) for job in (old, newest, topic)] == [False, True, False]
    newer = finished(store, hand_worker, branch="main")
    clock.jump(1100)
    store.housekeeping.run_once()
    assert [exists(store, job) for job in (newest, newer)] == [False, True]


def test_each_configuration_runs_at_each_point(store):
    sweep = SweepSubmission(**dict(script(points=[{"m": 1, "n": 2}, {"m": 3}])), axes={"tile": [8, 16]})
    jobs = store.jobs.sweep("ann", sweep)
    assert [(job.point, job.params["tile"]) for job in jobs[1:3]] == [({"m": 1, "n": 2}, 16), ({"m": 3}, 8)]
    assert "points" not in jobs[0].options


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"soc": "910Z"}, "There is no SoC '910Z'"),
        ({"soc": "910b3", "dialect": "mainline"}, "does not run on Ascend910B3"),
        ({"points": [{"m": 1}]}, "goes with a sweep"),
    ],
)
def test_what_cannot_be_planned_is_refused(store, options, complaint):
    with pytest.raises(Rejected, match=complaint):
        store.jobs.submit("ann", script(**options))
