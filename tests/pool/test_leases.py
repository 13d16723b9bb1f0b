import pytest

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from npuq_pool.errors import Conflict
from tests.support.redis_fixtures import HandWorker, script

pytestmark = pytest.mark.usefixtures("clock")
LEASE = 30


@pytest.fixture
def job(store, hand_worker):
    return store.jobs.submit("ann", script())


def test_a_lost_workers_job_runs_again_and_its_late_writes_are_refused(store, hand_worker, job, clock):
    lost = hand_worker.claim()
    clock.run(LEASE - 5, store)
    assert store.jobs.get(job.id).state == "running"
    clock.run(6, store)
    second = HandWorker(store, "other").claim()
    assert second.job == job.id

    assert store.leases.renew(lost, [Event(type="log", text="late")]) == "lost"
    store.leases.release(lost, "failed", "late")
    assert not hand_worker.finish(lost, "mismatch")
    assert hand_worker.finish(second, "passed")
    assert not hand_worker.finish(lost, "mismatch")

    done = store.jobs.get(job.id)
    assert (done.verdict, done.attempts, store.statistics().lost_leases) == ("passed", 2, 1)
    assert (
        store.jobs.log(job.id)[0] == "\n[npuq] Attempt 1 ended: worker host/emulator0 was lost. The job runs again.\n"
    )


def test_a_renewed_lease_lasts(store, hand_worker, job, clock):
    lease = hand_worker.claim()
    for _ in range(4):
        clock.run(LEASE / 2, store)
        assert store.leases.renew(lease) == "held"


def test_an_outage_evicts_no_healthy_job(store, hand_worker, job, clock):
    lease = hand_worker.claim()
    clock.run(1, store)
    clock.jump(10 * LEASE)
    clock.run(LEASE / 2, store)
    assert store.leases.renew(lease) == "held"


def test_a_job_that_keeps_killing_workers_is_given_up(store, hand_worker, job, clock):
    for _ in range(3):
        assert hand_worker.claim().job == job.id
        clock.run(LEASE + 1, store)
    done = store.jobs.get(job.id)
    assert (done.verdict, done.attempts) == ("service_error", 3)
    assert done.summary == "Gave up after 3 attempts: worker host/emulator0 was lost."


def test_a_job_that_is_handed_back_uses_no_attempt_and_keeps_its_place(store, hand_worker, job):
    store.jobs.submit("ann", script())
    for _ in range(5):
        store.leases.release(hand_worker.claim(), "interrupted", "the worker stopped")
    assert hand_worker.run_next() == job.id
    assert store.jobs.get(job.id).attempts == 1


def test_a_cancelled_job_whose_worker_is_lost_does_not_run_again(store, hand_worker, job, clock):
    hand_worker.claim()
    store.jobs.cancel(job.id, by="ann")
    clock.run(LEASE + 1, store)
    assert store.jobs.get(job.id).verdict == "cancelled"


def test_a_restarted_worker_frees_its_old_jobs_at_once(store, hand_worker, job):
    bystander = HandWorker(store, "host-2")
    old = hand_worker.claim()
    store.jobs.submit("ann", script())
    untouched = bystander.claim()

    hand_worker.advertise(instance="second")
    assert hand_worker.claim().job == job.id
    assert (store.leases.renew(old), store.leases.renew(untouched)) == ("lost", "held")
    with pytest.raises(Conflict, match="NPUQ_WORKER_NAME"):
        store.pool.advertise(hand_worker.document, "first", LEASE)


def test_every_call_of_a_worker_may_be_repeated(store, hand_worker, job):
    store.jobs.submit("ann", script())
    lease, again = (store.leases.claim(hand_worker.claimant(), "token") for _ in range(2))
    assert again == lease

    a, b, c = (Event(type="log", text=text) for text in "abc")
    store.leases.renew(lease, [a], sent=0)
    store.leases.renew(lease, [a, b], sent=0)
    for _ in range(2):
        assert store.leases.finish(lease, Outcome(verdict="passed"), events=[b, c], sent=1)
    assert store.jobs.log(job.id)[0] == "abc"
    assert store.statistics().verdicts == {"passed": 1}


def test_a_job_that_outwaits_its_queue_timeout_is_a_service_error(store, hand_worker, clock):
    started, late = (store.jobs.submit("ann", script(queue_timeout=10)) for _ in range(2))
    hand_worker.claim()
    clock.run(5, store)
    assert store.jobs.get(late.id).state == "queued"
    clock.run(6, store)
    assert store.jobs.get(started.id).state == "running"
    assert store.jobs.get(late.id).verdict == "service_error"
    assert "queue timeout of 10 s" in store.jobs.get(late.id).summary


def test_device_time_is_counted_for_each_user_and_slot(store, hand_worker, job, clock):
    clock.jump(100)
    lease = hand_worker.claim()
    clock.jump(1000)
    hand_worker.finish(lease)
    clock.jump(600)

    figures = store.statistics()
    [usage] = figures.users
    assert usage.seconds == {"emulator": pytest.approx(1000, rel=0.05)}
    assert usage.recent_seconds["emulator"] == pytest.approx(500, rel=0.05)
    assert figures.busy_seconds == {("host", "emulator0"): usage.seconds["emulator"]}
    assert [count for bound, count in figures.waits.buckets if bound in (60, 300)] == [0, 1]
