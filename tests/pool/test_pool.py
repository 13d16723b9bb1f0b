"""Routing, wake-ups, rehearsals and the administration of workers."""

import pytest

from npuq.models.outcome import Outcome
from npuq_pool.errors import Missing, Rejected
from npuq_pool.store.leases import Receipt, new_token
from tests.support.redis_fixtures import HandWorker, script


@pytest.fixture
def woken(redis_server):
    """The slots of a worker that have been woken since the last call."""
    return lambda worker="host": sorted(
        slot.decode() for slot in redis_server.client.rpop(f"wakeups:{worker}", 99) or []
    )


def states(store):
    return [device.state for worker in store.pool.workers().workers for device in worker.devices]


@pytest.mark.parametrize(
    ("options", "fitting"),
    [
        ({}, ["a2", "a3", "950"]),
        ({"device": "npu", "dialect": "adapter"}, ["a2", "a3"]),
        ({"dialect": "mainline"}, ["950"]),
        ({"device": "a3"}, ["a3"]),
        ({"device": "emulator", "dialect": "adapter"}, ["emulator"]),
        ({"device": "cpu"}, ["emulator"]),
    ],
)
def test_a_job_goes_where_its_device_and_dialect_fit(store, options, fitting):
    devices = ["a2", "a3", "950", "emulator"]
    worker = HandWorker(store, devices=devices)
    for _ in devices:
        store.jobs.submit("ann", script(**options))
    assert [device for index, device in enumerate(devices) if worker.run_next(index=index)] == fitting


def test_the_dialect_is_read_from_the_source(store):
    worker = HandWorker(store, devices=["950", "a2"])
    job = store.jobs.submit("ann", script("import tilelang.language as T\nwith T.Kernel(1, is_npu=True): pass\n"))
    assert (job.dialect, worker.run_next(index=0), worker.run_next(index=1)) == ("adapter", None, job.id)


@pytest.mark.parametrize(
    ("devices", "toolchains", "options", "words"),
    [
        ([], [], {}, "no worker has joined"),
        (["emulator"], [], {"device": "npu"}, "needs an NPU. This pool has 1 x emulator. Use --device emulator"),
        (["a2", "a2"], ["adapter"], {"device": "950"}, r"has 2 x AscendA2 \(a2, adapter toolchain\)"),
        (["a2", "emulator"], ["adapter"], {"dialect": "mainline"}, "950 with the mainline toolchain"),
        (["950"], ["mainline"], {"device": "950", "dialect": "adapter"}, "does not run on --device 950"),
        (["950", "emulator"], [], {}, "950, no toolchain"),
        (["950"], ["mainline"], {"device": "cpu"}, "NPUQ_EMULATOR_SLOTS"),
    ],
)
def test_a_job_that_nothing_can_serve_is_refused_with_what_the_pool_has(store, devices, toolchains, options, words):
    HandWorker(store, devices=devices, toolchains=toolchains)
    with pytest.raises(Rejected, match=words):
        store.jobs.submit("ann", script(**options))
    assert store.jobs.list().jobs == []


def test_auto_waits_for_an_offline_npu_until_that_is_forgotten(store, hand_worker):
    HandWorker(store, "ascend", ["950"]).advertise(online_for=0)
    assert store.jobs.submit("ann", script()).waiting.reason == "waiting for an NPU: 1 offline"
    assert hand_worker.claim() is None
    store.pool.forget("ascend")
    assert store.jobs.submit("ann", script()).id == hand_worker.run_next()


def test_an_offer_that_comes_with_a_verdict_wakes_the_slot_once_for_each_job(store, hand_worker, woken):
    def finish(lease):
        return store.leases.finish(lease, Outcome(verdict="passed"), offer=hand_worker.claimant())

    for _ in range(2):
        store.jobs.submit("ann", script())
    first = hand_worker.claim()
    assert (finish(first), woken()) == (Receipt.WOKEN, ["emulator0"])
    assert (finish(first), woken()) == (Receipt.RECORDED, [])
    assert (finish(hand_worker.claim()), woken()) == (Receipt.STANDING_BY, [])
    store.jobs.submit("ann", script())
    assert woken() == ["emulator0"]


def test_a_waiting_job_says_what_for(store):
    worker = HandWorker(store, devices=["a2", "a2"])
    job = store.jobs.submit("ann", script(device="a2"))
    assert job.waiting.reason == "waiting for an Ascend A2 to come free"
    worker.document.devices[0].state, worker.document.devices[0].reason = "quarantined", "no heartbeat"
    worker.advertise()
    store.pool.drain("host", "npu1")
    assert store.jobs.get(job.id).waiting.reason == "waiting for an Ascend A2: 1 quarantined (no heartbeat), 1 drained"


def test_each_job_wakes_one_idle_slot_that_fits(store, woken):
    worker = HandWorker(store, devices=["a2", "emulator", "emulator"])
    assert [worker.claim(index) for index in range(3)] == [None] * 3
    store.jobs.submit("ann", script(device="emulator"))
    [first] = woken()
    store.jobs.submit("ann", script(device="emulator"))
    assert sorted([first, *woken()]) == ["emulator1", "emulator2"]
    store.jobs.submit("ann", script(device="emulator"))
    assert woken() == []


def test_a_slot_that_will_not_work_hands_its_wake_up_on(store, woken):
    worker = HandWorker(store, devices=["emulator", "emulator"])
    worker.claim(0), worker.claim(1)
    store.jobs.submit("ann", script())
    index = int(woken()[0][-1])
    assert store.leases.claim(worker.claimant(index), new_token(), is_willing=False) is None
    assert woken() == [f"emulator{1 - index}"]


def test_an_offline_worker_is_not_woken(store, woken):
    alive, gone = HandWorker(store, "alive"), HandWorker(store, "gone")
    alive.claim(), gone.claim()
    gone.advertise(online_for=0)
    store.jobs.submit("ann", script())
    assert (woken("alive"), woken("gone")) == (["emulator0"], [])


def test_an_npu_job_is_rehearsed_before_it_waits_for_a_device(store):
    worker = HandWorker(store, devices=["950"], rehearses=True)
    job = store.jobs.submit("ann", script())
    assert worker.claim() is None
    rehearsal = worker.claim_rehearsal()
    assert (store.jobs.get(job.id).state, states(store), worker.claim()) == ("compiling", ["idle"], None)

    store.leases.release(rehearsal, "rehearsed", "")
    assert store.jobs.get(job.id).waiting.reason.startswith("rehearsed; ")
    assert worker.claim_rehearsal() is None
    assert worker.run_next() == job.id
    assert store.jobs.get(job.id).attempts == 1


def test_a_rehearsal_that_loses_its_worker_is_not_repeated(clock, store):
    worker = HandWorker(store, devices=["950"], rehearses=True)
    job = store.jobs.submit("ann", script())
    worker.claim_rehearsal()
    clock.run(31, store)
    assert (worker.claim_rehearsal(), worker.run_next()) == (None, job.id)


def test_a_rehearsed_job_prefers_the_host_that_holds_its_build(store, woken):
    here, there = (HandWorker(store, name, ["950"], rehearses=True) for name in ("here", "there"))
    here.claim(), there.claim()
    first, second = (store.jobs.submit("ann", script()).id for _ in range(2))
    store.leases.release(here.claim_rehearsal(), "rehearsed", "")
    assert (woken("here"), woken("there")) == (["npu0"], [])
    store.leases.release(there.claim_rehearsal(), "rehearsed", "")
    assert (there.run_next(), there.run_next()) == (second, first)


def test_a_drained_device_finishes_its_job_and_takes_no_other(store):
    worker = HandWorker(store, devices=["emulator", "emulator"])
    for _ in range(3):
        store.jobs.submit("ann", script())
    lease = worker.claim(0)
    assert states(store) == ["busy", "idle"]

    store.pool.drain("host")
    assert worker.finish(lease)
    assert worker.advertise(instance="restarted") == {"emulator0", "emulator1"}
    assert (worker.claim(0), worker.claim(1)) == (None, None)

    store.pool.resume("host", "emulator1")
    assert states(store) == ["drained", "idle"]
    assert worker.run_next(index=1)
    store.pool.resume("host")
    assert worker.run_next(index=0)


def test_a_forgotten_device_is_gone_until_it_is_resumed(store):
    worker = HandWorker(store, devices=["a2", "950"])
    store.pool.forget("host", "npu0")
    worker.advertise()
    assert states(store) == ["idle"]
    with pytest.raises(Rejected):
        store.jobs.submit("ann", script(device="a2"))
    store.pool.resume("host", "npu0")
    assert store.jobs.submit("ann", script(device="a2")).id == worker.run_next()


@pytest.mark.parametrize("target", [("nobody",), ("host", "npu9")])
def test_an_unknown_worker_or_device_is_missing(store, hand_worker, target):
    for action in (store.pool.drain, store.pool.resume, store.pool.forget):
        with pytest.raises(Missing, match=target[-1]):
            action(*target)


def test_only_a_known_code_can_be_ignored(store):
    with pytest.raises(Rejected, match="Did you mean pipe_hazard"):
        store.jobs.submit("ann", script(ignore=["pipe_hazzard"]))
