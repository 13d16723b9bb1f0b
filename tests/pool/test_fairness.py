from collections import Counter

import pytest

from npuq.models.pool import Share
from npuq.models.request import SweepSubmission
from tests.support.redis_fixtures import HandWorker, script

pytestmark = pytest.mark.usefixtures("clock")


def flood(store, user, count):
    for start in range(0, count, 250):
        axes = {"n": list(range(start, min(start + 250, count)))}
        store.jobs.sweep(user, SweepSubmission(path="k.py", source="", axes=axes))


def run(worker, clock, seconds=1.0):
    """Run the next job. `seconds` may depend on its user."""
    lease = worker.claim()
    clock.jump(seconds[lease.user] if isinstance(seconds, dict) else seconds)
    worker.finish(lease)
    return lease.user


@pytest.mark.parametrize("earlier_seconds", [0, 3000])
def test_one_job_behind_500_takes_the_next_free_device(store, clock, earlier_seconds):
    worker = HandWorker(store, devices=["emulator"] * 3)
    if earlier_seconds:
        store.jobs.submit("bob", script())
        run(worker, clock, earlier_seconds)
    flood(store, "ann", 500)
    leases = [worker.claim(index) for index in range(3)]

    job = store.jobs.submit("bob", script())
    assert job.waiting.place == 1
    worker.finish(leases[1])
    assert worker.claim(1).job == job.id


def test_users_share_time_and_not_turns(store, hand_worker, clock):
    flood(store, "long", 100)
    flood(store, "short", 100)
    turns = Counter(run(hand_worker, clock, {"long": 10, "short": 1}) for _ in range(55))
    assert 4 <= turns["long"] <= 6


def test_old_use_is_forgiven(store, hand_worker, clock):
    store.jobs.submit("ann", script())
    run(hand_worker, clock, 3600)
    clock.jump(6 * 3600)
    flood(store, "ann", 10)
    flood(store, "bob", 10)
    assert Counter(run(hand_worker, clock) for _ in range(10)) == {"ann": 5, "bob": 5}


def test_devices_that_come_free_together_go_to_different_users(store):
    worker = HandWorker(store, devices=["emulator"] * 4)
    flood(store, "ann", 10)
    flood(store, "bob", 10)
    assert Counter(worker.claim(index).user for index in range(4)) == {"ann": 2, "bob": 2}


def test_priority_orders_only_a_users_own_jobs(store, hand_worker, clock):
    low, plain, high = (store.jobs.submit("ann", script(priority=priority)).id for priority in (-100, 0, 100))
    for _ in range(10):
        store.jobs.submit("bob", script(priority=100))
    assert [store.jobs.get(job).waiting.place for job in (high, plain, low)] == [1, 3, 5]

    order = []
    for _ in range(7):
        lease = hand_worker.claim()
        clock.jump(10)
        hand_worker.finish(lease)
        order.append(lease.job)
    assert [job for job in order if job in (low, plain, high)] == [high, plain, low]


def test_people_who_submit_one_job_at_a_time_cannot_starve_a_sweep(store, hand_worker, clock):
    flood(store, "sweeper", 50)
    for user in ("ann", "bob", "cat"):
        store.jobs.submit(user, script())
    turns = Counter()
    for _ in range(40):
        turns[user := run(hand_worker, clock)] += 1
        if user != "sweeper":
            store.jobs.submit(user, script())
    assert turns["sweeper"] >= 8


def test_time_on_the_emulator_does_not_count_on_npus(store, hand_worker, clock):
    store.jobs.submit("ann", script())
    run(hand_worker, clock, 3000)
    npu = HandWorker(store, "ascend", ["950"])
    flood(store, "ann", 4)
    flood(store, "bob", 4)
    assert Counter(run(npu, clock) for _ in range(4)) == {"ann": 2, "bob": 2}


def test_a_job_that_fits_no_free_device_holds_up_no_other(store):
    worker = HandWorker(store, devices=["a2", "950"])
    store.jobs.submit("ann", script(device="a2", priority=10))
    fitting = store.jobs.submit("ann", script(device="950"))
    assert worker.claim(1).job == fitting.id


def test_the_queue_is_listed_in_order_of_place(store, hand_worker):
    flood(store, "ann", 5)
    flood(store, "bob", 2)
    jobs, total = store.jobs.waiting(limit=4)
    assert ([(job.user, job.waiting.place) for job in jobs], total) == (
        [("ann", 1), ("bob", 2), ("ann", 3), ("bob", 4)],
        7,
    )


def test_a_weight_buys_that_much_more_time(store, hand_worker, clock):
    store.users.set_share("heavy", Share(weight=3))
    flood(store, "heavy", 100)
    flood(store, "light", 100)
    assert 29 <= Counter(run(hand_worker, clock) for _ in range(40))["heavy"] <= 31


def test_a_cap_holds_a_users_jobs_back_and_nobody_elses(store, redis_server):
    worker = HandWorker(store, devices=["emulator"] * 4)
    store.users.set_share("ci", Share(max_running=2))
    flood(store, "ci", 5)
    first, _, none = (worker.claim(index) for index in range(3))
    assert none is None
    flood(store, "ann", 2)
    assert [worker.claim(index).user for index in (2, 3)] == ["ann"] * 2

    idle = HandWorker(store, "idle", devices=["emulator"] * 2)
    for free in (lambda: worker.finish(first), lambda: store.users.set_share("ci", Share(max_running=0))):
        index = next(index for index, device in enumerate(store.pool.workers().workers[1].devices) if not device.job)
        assert idle.claim(index) is None
        free()
        assert redis_server.client.rpop("wakeups:idle")
        assert idle.claim(index).user == "ci"


def test_usage_counts_only_its_span(store, hand_worker, clock):
    clock.jump(-3 * 86400)
    flood(store, "ann", 2)
    run(hand_worker, clock, 10)
    clock.jump(3 * 86400 - 30)
    run(hand_worker, clock, 20)
    spans = [store.users.usage(days * 86400)[0] for days in (1, 7)]
    assert [(each.jobs, round(each.seconds["emulator"])) for each in spans] == [(1, 20), (2, 30)]
