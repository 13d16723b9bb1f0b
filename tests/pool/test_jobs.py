import pytest

from npuq.models.job import Event
from npuq.models.outcome import Artifact, Outcome
from npuq.models.request import File, Submission, SweepSubmission
from npuq_pool.errors import Conflict, Missing, OtherFormat, Rejected, Unavailable
from npuq_pool.settings import Settings
from npuq_pool.store import Store
from tests.support.redis_fixtures import HandWorker, script

pytestmark = pytest.mark.usefixtures("hand_worker")


def log(text):
    return Event(type="log", text=text)


def test_a_job_goes_from_queued_to_done(store, hand_worker):
    job = store.jobs.submit("ann", script(params={"m": 256}, timeout=5))
    assert (job.state, job.verdict, job.attempts, job.waiting.place) == ("queued", None, 0, 1)

    lease = hand_worker.claim()
    assert (lease.job, lease.user, lease.spec.params, lease.spec.timeout) == (job.id, "ann", {"m": 256}, 5)
    assert store.jobs.get(job.id).state == "running"

    assert hand_worker.finish(lease, "mismatch", summary="Wrong.")
    done = store.jobs.get(job.id)
    assert (done.state, done.verdict, done.summary, done.attempts) == ("done", "mismatch", "Wrong.", 1)
    assert done.submitted_at <= done.started_at <= done.finished_at
    assert done.waiting is None


def test_files_and_parameters_come_back_unchanged(store, hand_worker):
    files = [
        File(path="data/权重.bin", content=bytes(range(256))),
        File(path="run.sh", content=b"#!/bin/sh\r\n", executable=True),
        File(path="核.py", content=b"\xef\xbb\xbfprint(1)\r\n"),
    ]
    params = {"big": 2**70, "exact": 0.1 + 0.2, "empty": [], "none": None, "text": 'a/b"\n\U0001f600', "map": {}}
    submission = Submission(path="核.py", files=files, params=params)
    job = store.jobs.submit("张三", submission)

    lease = hand_worker.claim()
    assert (lease.files(), lease.spec.params, lease.user) == (files, params, "张三")
    assert store.jobs.submission(job.id) == submission


def test_a_repeated_submit_makes_no_second_job(store):
    first = store.jobs.submit("ann", script(), "key")
    assert store.jobs.submit("ann", script(), "key").id == first.id
    assert store.jobs.submit("bob", script(), "key").id != first.id
    for other in (script("pass"), script(params={"m": 1}), script(priority=1)):
        with pytest.raises(Conflict):
            store.jobs.submit("ann", other, "key")
    assert store.statistics().submitted == 2


def test_a_sweep_is_one_job_for_each_point(store):
    sweep = SweepSubmission(path="k.py", source="", params={"k": 1}, axes={"m": [1, 2], "n": [3, 4]})
    jobs = store.jobs.sweep("ann", sweep, "key")
    assert [(job.params["m"], job.params["n"]) for job in jobs] == [(1, 3), (1, 4), (2, 3), (2, 4)]
    assert [job.id for job in store.jobs.sweep("ann", sweep, "key")] == [job.id for job in jobs]
    assert len(store.jobs.list(sweep=jobs[0].sweep).jobs) == 4


@pytest.mark.parametrize("job_id", ["nothing", "", "*", "a b\n", "\udcff", "x" * 10_000])
def test_an_unknown_job_is_missing(store, job_id):
    jobs = store.jobs
    for call in (jobs.get, jobs.events, jobs.log, jobs.files, jobs.submission):
        with pytest.raises(Missing):
            call(job_id)
    for call in (jobs.cancel, jobs.artifact):
        with pytest.raises(Missing):
            call(job_id, "name")


def test_events_resume_anywhere_with_no_gap_or_repeat(store, hand_worker):
    job = store.jobs.submit("ann", script())
    lease = hand_worker.claim()
    store.leases.renew(lease, [log("a"), Event(type="stage", stage="compiling"), log("b")])
    store.leases.finish(lease, Outcome(verdict="passed"), events=[log("c\n")], sent=3)

    whole = store.jobs.events(job.id).events
    assert [(id, event.type) for id, event in whole] == list(
        enumerate(["stage", "log", "stage", "log", "log", "done"], start=1)
    )
    for after in range(len(whole)):
        assert store.jobs.events(job.id, after).events == whole[after:]
    page = store.jobs.events(job.id, limit=2)
    assert (page.events, page.has_more) == (whole[:2], True)
    assert store.jobs.log(job.id) == ("abc\n", 5)


def test_a_running_job_shows_its_outcome_so_far(store, hand_worker):
    job = store.jobs.submit("ann", script())
    store.leases.renew(hand_worker.claim(), outcome=Outcome(checks=[{"passed": True}], verdict="passed"))
    running = store.jobs.get(job.id)
    assert (len(running.checks), running.verdict) == (1, None)


def test_changes_are_announced(store, hand_worker):
    changes = store.jobs.changes()
    assert next(changes) is None
    job = store.jobs.submit("ann", script())
    hand_worker.run_next()
    assert [next(changes), next(changes)] == [(job.id, False), (job.id, True)]
    changes.close()


def test_artifacts_are_kept_by_name(store, hand_worker):
    job = store.jobs.submit("ann", script())
    content = {"out/图.bin": bytes(range(256)) * 8, "empty": b""}
    outcome = Outcome(verdict="passed", artifacts=[Artifact(name=name, bytes=len(content[name])) for name in content])
    store.leases.finish(hand_worker.claim(), outcome, content)
    assert {each.name: store.jobs.artifact(job.id, each.name) for each in store.jobs.get(job.id).artifacts} == content
    with pytest.raises(Missing, match="no artifact 'other'"):
        store.jobs.artifact(job.id, "other")


def test_cancelling_a_waiting_job_ends_it_at_once(store, hand_worker):
    job = store.jobs.cancel(store.jobs.submit("ann", script()).id, by="bob")
    assert (job.state, job.verdict, job.summary) == ("done", "cancelled", "Cancelled by bob.")
    assert hand_worker.claim() is None


def test_a_cancelled_job_runs_until_its_worker_has_stopped_it(store, hand_worker):
    job = store.jobs.submit("ann", script())
    lease = hand_worker.claim()
    assert store.jobs.cancel(job.id, by="ann").state == "running"
    assert store.leases.renew(lease) == "cancelled"
    hand_worker.finish(lease, "cancelled")
    assert store.jobs.get(job.id).summary == "Cancelled by ann."


def test_cancelling_a_finished_job_changes_nothing(store, hand_worker):
    store.jobs.submit("ann", script())
    done = store.jobs.get(hand_worker.run_next())
    assert store.jobs.cancel(done.id, by="ann") == done


def test_lists_are_filtered_and_paged_newest_first(store, hand_worker):
    npu = HandWorker(store, "ascend", ["a2"])
    jobs = []
    for number in range(24):
        device = "npu" if number % 4 == 0 else "emulator"
        submission = script(path=f"folder/k{number % 3}.py", device=device)
        store.jobs.submit(["ann", "bob"][number % 2], submission)
        verdict = "mismatch" if number % 5 == 0 else "passed"
        jobs.insert(0, store.jobs.get((npu if device == "npu" else hand_worker).run_next(verdict)))

    def paged(**filters):
        found, cursor = [], None
        while True:
            page = store.jobs.list(limit=5, cursor=cursor, **filters)
            found += page.jobs
            if not (cursor := page.next):
                return found

    assert paged() == paged(state="done") == jobs
    assert paged(state="queued") == paged(user="nobody") == []
    assert paged(user="ann", verdict="passed") == [j for j in jobs if (j.user, j.verdict) == ("ann", "passed")]
    assert paged(device="a2") == paged(device="npu") == jobs[3::4]
    assert paged(path="k1.py", user="bob") == [j for j in jobs if (j.user, j.path) == ("bob", "folder/k1.py")]
    assert paged(path="folder/k1.py") == paged(path="k1.py")
    with pytest.raises(Rejected, match="cursor"):
        store.jobs.list(cursor="abc")


def test_data_of_another_format_is_left_alone(store, redis_server):
    assert redis_server.client.getset("npuq:format", "2") == b"1"
    for call in (store.check, store.jobs.list, lambda: store.jobs.submit("ann", script())):
        with pytest.raises(OtherFormat, match="format 2"):
            call()


def test_a_wrong_password_is_named_and_not_shown(redis_server):
    store = Store(Settings(redis_url=redis_server.url.replace(redis_server.password, "hunter2")))
    with pytest.raises(Unavailable, match="refused the password") as raised:
        store.check()
    assert "hunter2" not in str(raised.value)


def test_a_redis_that_would_lose_jobs_is_pointed_out(make_store, redis_server, own_redis):
    assert ["does not say" in hazard for hazard in make_store().hazards()] == [True]
    assert ["appendonly yes" in hazard for hazard in make_store(redis_url=redis_server.admin_url).hazards()] == [True]
    durable = Store(Settings(redis_url=own_redis.admin_url))
    assert durable.hazards() == []
    own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
    assert ["noeviction" in hazard for hazard in durable.hazards()] == [True]


def test_jobs_outlive_a_killed_redis(own_redis):
    store = Store(Settings(redis_url=own_redis.url))
    worker = HandWorker(store)
    job = store.jobs.submit("ann", script())
    own_redis.kill()
    with pytest.raises(Unavailable):
        store.jobs.get(job.id)
    own_redis.start()
    assert worker.run_next() == job.id
