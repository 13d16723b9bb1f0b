import os

import pytest

from npuq.models.job import Event
from npuq.models.outcome import Artifact, Outcome
from npuq.models.request import File, Submission, SweepSubmission
from npuq_pool.errors import Full, Missing, OverQuota, Rejected, TooLarge
from npuq_pool.settings import KIB, MIB
from tests.support.redis_fixtures import HandWorker, script

pytestmark = pytest.mark.usefixtures("clock", "hand_worker")


def bundle_of(size, count=1):
    return Submission(path="0", files=[File(path=str(name), content=os.urandom(size)) for name in range(count)])


def sweep_of(*lengths):
    axes = {f"axis{number}": list(range(length)) for number, length in enumerate(lengths)}
    return SweepSubmission(path="k.py", source="", axes=axes)


def finish_with_output(store, worker, size):
    store.jobs.submit("ann", script())
    lease = worker.claim()
    kernel = {"name": "k", "compile": {"reached": "lowered", "seconds": 1}, "source": "k.cpp"}
    outcome = Outcome(verdict="passed", kernels=[kernel], artifacts=[Artifact(name="k.cpp", bytes=size)])
    assert store.leases.finish(lease, outcome, {"k.cpp": os.urandom(size)}, [Event(type="log", text="hello")])
    return lease.job


def exists(store, job_id):
    try:
        return bool(store.jobs.get(job_id))
    except Missing:
        return False


@pytest.mark.parametrize(
    ("setting", "limit", "at", "past", "error"),
    [
        ("max_bundle_bytes", KIB, bundle_of(KIB), bundle_of(KIB + 1), TooLarge),
        ("max_bundle_bytes", KIB, script("#" * KIB), script("#" * MIB), TooLarge),
        ("max_bundle_files", 3, bundle_of(1, 3), bundle_of(1, 4), TooLarge),
        ("max_timeout", 60, script(timeout=60), script(timeout=61), Rejected),
        ("max_sweep_points", 6, sweep_of(2, 3), sweep_of(7), Rejected),
        ("max_sweep_points", 6, sweep_of(6), sweep_of(*[100] * 20), Rejected),
        ("max_waiting_jobs", 5, sweep_of(5), sweep_of(6), OverQuota),
        ("max_user_waiting_bytes", 64 * KIB, bundle_of(60 * KIB), bundle_of(64 * KIB), OverQuota),
        ("max_pool_waiting_bytes", 64 * KIB, bundle_of(60 * KIB), bundle_of(64 * KIB), Full),
    ],
)
def test_past_a_limit_nothing_is_stored_and_the_limit_is_named(make_store, setting, limit, at, past, error):
    store = make_store(**{setting: limit})
    submit = store.jobs.sweep if isinstance(at, SweepSubmission) else store.jobs.submit
    with pytest.raises(error, match=f"NPUQ_{setting.upper()}"):
        submit("ann", past)
    assert (store.jobs.list().jobs, store.statistics().unfinished_bytes) == ([], 0)
    assert submit("ann", at)


def test_a_quota_is_one_users_and_frees_up(make_store, hand_worker):
    store = make_store(max_waiting_jobs=1)
    store.jobs.submit("ann", script(), "key")
    with pytest.raises(OverQuota):
        store.jobs.submit("ann", script())
    assert store.jobs.submit("ann", script(), "key")
    assert store.jobs.submit("bob", script())
    hand_worker.run_next(), hand_worker.run_next()
    assert store.jobs.submit("ann", script())


def test_the_default_timeout_stays_within_the_longest(make_store, hand_worker):
    make_store(max_timeout=60).jobs.submit("ann", script())
    assert hand_worker.claim().spec.timeout == 60


def test_a_bundle_is_stored_and_counted_once(make_store, redis_server):
    store, submission = make_store(max_pool_waiting_bytes=MIB), bundle_of(600 * KIB)
    for user in ("ann", "ann", "bob"):
        store.jobs.submit(user, submission)
    assert len(redis_server.client.keys("npuq:bundle:*")) == 1
    assert 600 * KIB < store.statistics().unfinished_bytes < 610 * KIB


def test_finished_jobs_expire_by_age_and_waiting_ones_never(make_store, hand_worker, clock):
    store = make_store(keep_seconds=1000)
    finished, waiting = (store.jobs.submit("ann", script()).id for _ in range(2))
    hand_worker.run_next()
    for seconds, is_kept in ((900, True), (200, False), (10**7, False)):
        clock.jump(seconds)
        store.housekeeping.run_once()
        assert exists(store, finished) == is_kept
    assert store.jobs.files(waiting) == script().all_files()


def test_over_the_byte_budget_the_oldest_jobs_go_once_their_verdicts_could_be_read(make_store, hand_worker, clock):
    store = make_store(keep_bytes=100 * KIB)
    jobs = [store.jobs.submit("ann", bundle_of(30 * KIB)) and hand_worker.run_next() for _ in range(5)]
    store.housekeeping.run_once()
    assert all(exists(store, job) for job in jobs)
    clock.run(61, store)
    assert [exists(store, job) for job in jobs] == [False, False, True, True, True]


def test_over_the_byte_budget_output_goes_before_any_verdict(make_store, hand_worker, clock):
    store = make_store(keep_bytes=100 * KIB)
    small, old, new = (finish_with_output(store, hand_worker, size) for size in (10, 200 * KIB, 60 * KIB))
    clock.run(61, store)

    trimmed = store.jobs.get(old)
    assert (trimmed.verdict, trimmed.artifacts, trimmed.kernels[0].source) == ("passed", [], None)
    assert [finding.code for finding in trimmed.findings] == ["output_expired"]
    assert store.jobs.events(old, after=2).events[-1][1].type == "done"
    for kept in (small, new):
        assert store.jobs.artifact(kept, store.jobs.get(kept).kernels[0].source)


def test_a_full_redis_that_hides_its_memory_refuses_new_jobs_and_keeps_verdicts(store, redis_server, hand_worker):
    store.jobs.submit("ann", script())
    redis_server.client.setrange("ballast", 20 * MIB, "x")
    redis_server.client.config_set("maxmemory", 10 * MIB)
    with pytest.raises(Full):
        store.jobs.submit("bob", script())
    store.housekeeping.run_once()
    assert store.jobs.get(hand_worker.run_next()).verdict == "passed"


def test_as_redis_fills_admission_stops_then_output_and_never_a_verdict(make_store, redis_server):
    store = make_store(redis_url=redis_server.admin_url)
    worker, client = HandWorker(store, devices=["emulator"] * 2), redis_server.client
    for _ in range(3):
        store.jobs.submit("ann", script())
    client.setrange("ballast", 20 * MIB, "x")

    def fill(share):
        client.config_set("maxmemory", int(client.info("memory")["used_memory"] / share))

    def run():
        lease = worker.claim()
        assert store.leases.renew(lease, [Event(type="log", text="hello")]) == "held"
        outcome = Outcome(verdict="passed", artifacts=[Artifact(name="a", bytes=1)])
        assert store.leases.finish(lease, outcome, {"a": b"x"}, sent=1)
        job = store.jobs.get(lease.job)
        return job.verdict, store.jobs.log(job.id)[0], len(job.artifacts), [each.code for each in job.findings]

    for share, expected in (
        (0.78, ("passed", "hello", 1, [])),
        (0.95, ("passed", "", 0, ["log_dropped", "artifacts_dropped"])),
        (1.5, ("passed", "", 0, ["log_dropped", "artifacts_dropped"])),
    ):
        fill(share)
        with pytest.raises(Full, match="maxmemory"):
            store.jobs.submit("bob", script())
        worker.advertise()
        store.housekeeping.run_once()
        assert run() == expected
    fill(0.5)
    assert store.jobs.submit("bob", script())
