"""Drives the store through random histories, beside a model of what each job's state must be."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from tests.support.redis_fixtures import HandWorker, script

DEVICES = ["emulator", "a2", "950"]
COMPILER = len(DEVICES)
FITS = {"emulator": {0}, "a2": {1}, "950": {2}, "npu": {1, 2}}
MAX_ATTEMPTS = 2
LASTING_KEYS = {"usage", "format", "sequence", "tended", "counters", "users", "user", "workers", "worker", "routes"}
LASTING_KEYS |= {"bells", "idle", "jumped"}
choices = st.integers(0, 1000)


@dataclass
class Job:
    user: str
    device: str
    priority: int
    is_rehearsed: bool
    state: str = "queued"
    verdict: str | None = None
    attempts: int = 0
    is_cancelled: bool = False
    token: str | None = None
    log: str = ""

    def fits(self, slot):
        if slot == COMPILER:
            return not self.is_rehearsed and 1 in FITS[self.device]
        # The 950 stands for a host that cannot rehearse.
        return slot in FITS[self.device] and (self.is_rehearsed or slot == 2)

    def end(self, verdict):
        self.state, self.verdict, self.token = "done", verdict, None

    def requeue(self, has_failed):
        if self.is_cancelled:
            self.end("cancelled")
        elif has_failed and self.attempts >= MAX_ATTEMPTS:
            self.end("service_error")
        else:
            self.state, self.token, self.is_rehearsed = "queued", None, self.is_rehearsed or has_failed


class Pool(RuleBasedStateMachine):
    def __init__(self, store, server, clock):
        super().__init__()
        server.client.flushall()
        self.store, self.redis, self.clock = store, server.client, clock
        self.rehearsing = HandWorker(store, "near", DEVICES[:2], rehearses=True)
        self.direct = HandWorker(store, "far", DEVICES[2:])
        self.jobs, self.slots, self.leases, self.sent = {}, {}, [], Counter()

    def pick(self, choice):
        """Any lease ever given, recent ones most often. Returns it, its job, and whether it still holds."""
        lease = self.leases[-1 - choice % min(len(self.leases), 5)]
        job = self.jobs[lease.job]
        return lease, job, job.token == lease.token

    def holder(self, slot):
        lease = self.slots.get(slot)
        return lease if lease and self.jobs[lease.job].token == lease.token else None

    @rule(user=st.sampled_from("abc"), device=st.sampled_from(sorted(FITS)), priority=st.integers(0, 1))
    def submit(self, user, device, priority):
        job = self.store.jobs.submit(user, script(f"# {priority}", device=device, priority=priority))
        self.jobs[job.id] = Job(user, device, priority, is_rehearsed=device == "emulator")

    @precondition(lambda self: self.jobs)
    @rule(slots=st.sets(st.integers(0, COMPILER), min_size=1))
    def claim(self, slots):
        for slot in sorted(slots):
            if not self.holder(slot):
                self.claim_one(slot)

    def claim_one(self, slot):
        if slot == COMPILER:
            lease = self.rehearsing.claim_rehearsal()
        else:
            lease = self.direct.claim() if slot == 2 else self.rehearsing.claim(slot)
        fitting = {id: job for id, job in self.jobs.items() if job.state == "queued" and job.fits(slot)}
        assert bool(lease) == bool(fitting), "a device idles while a job fits it, or took one that does not"
        if lease:
            own = [id for id, job in fitting.items() if job.user == lease.user]
            assert lease.job == max(own, key=lambda id: fitting[id].priority)
            job = fitting[lease.job]
            job.state, job.token = "compiling" if slot == COMPILER else "running", lease.token
            job.attempts += slot != COMPILER
            self.slots[slot] = lease
            self.leases.append(lease)

    @precondition(lambda self: self.leases)
    @rule(choice=choices, repeats=st.integers(1, 2))
    def renew(self, choice, repeats):
        lease, job, holds = self.pick(choice)
        for _ in range(repeats):
            standing = self.store.leases.renew(lease, [Event(type="log", text=f"<{choice}>")], self.sent[lease.token])
            assert standing == ("lost" if not holds else "cancelled" if job.is_cancelled else "held")
        self.sent[lease.token] += 1
        job.log += f"<{choice}>" * holds

    @precondition(lambda self: self.leases)
    @rule(choice=choices, verdict=st.sampled_from(["passed", "mismatch"]), size=st.sampled_from([0, 5000]))
    def finish(self, choice, verdict, size):
        lease, job, holds = self.pick(choice)
        events = [Event(type="log", text="." * size)]
        accepted = self.store.leases.finish(lease, Outcome(verdict=verdict), {"a": b""}, events, self.sent[lease.token])
        if holds:
            assert accepted
            job.end(verdict)
            job.attempts = max(job.attempts, 1)

    @precondition(lambda self: self.leases)
    @rule(choice=choices, why=st.sampled_from(["rehearsed", "failed", "interrupted"]))
    def release(self, choice, why):
        lease, job, holds = self.pick(choice)
        if why == "rehearsed" and job.state != "compiling":
            return
        self.store.leases.release(lease, why, "remark")
        if holds:
            job.is_rehearsed |= why == "rehearsed"
            job.attempts -= why == "interrupted" and job.state == "running"
            job.requeue(has_failed=why == "failed")

    @precondition(lambda self: self.leases)
    @rule(healthy=st.sets(st.integers(0, COMPILER)))
    def expire(self, healthy):
        held = {slot: lease for slot in self.slots if (lease := self.holder(slot))}
        self.clock.run(self.store.settings.lease_seconds * 0.6, self.store)
        for slot in healthy & held.keys():
            self.store.leases.renew(held[slot], sent=self.sent[held[slot].token])
        self.clock.run(self.store.settings.lease_seconds * 0.6, self.store)
        for slot in held.keys() - healthy:
            self.jobs[held[slot].job].requeue(has_failed=True)
        for lease in filter(None, map(self.holder, held)):
            self.store.leases.renew(lease, sent=self.sent[lease.token])

    @rule()
    def outage(self):
        self.store.housekeeping.run_once()
        self.clock.jump(self.store.settings.lease_seconds * 3)
        self.store.housekeeping.run_once()

    @precondition(lambda self: self.jobs)
    @rule(choice=choices)
    def cancel(self, choice):
        id = list(self.jobs)[choice % len(self.jobs)]
        self.store.jobs.cancel(id, by="a")
        self.jobs[id].is_cancelled = True
        if self.jobs[id].state == "queued":
            self.jobs[id].end("cancelled")

    @invariant()
    def the_store_agrees(self):
        found = {job.id: (job.state, job.verdict, job.attempts) for job in self.store.jobs.list(limit=100).jobs}
        assert found == {id: (job.state, job.verdict, job.attempts) for id, job in self.jobs.items()}

        figures, jobs = self.store.statistics(), self.jobs.values()
        assert +Counter(figures.states) == Counter(job.state for job in jobs)
        assert figures.verdicts == Counter(job.verdict for job in jobs if job.verdict)
        assert sum(figures.depths.values()) == figures.states["queued"]
        for usage in figures.users:
            own = Counter(job.state for job in jobs if job.user == usage.user)
            assert (usage.waiting, usage.running) == (own["queued"], own["running"] + own["compiling"])

    def teardown(self):
        """Each log holds what its leases wrote while they held, and when all has expired nothing is left over."""
        for id, job in self.jobs.items():
            written = "".join(part for part in self.store.jobs.log(id)[0].split("\n") if "[npuq]" not in part)
            assert written.rstrip(".") == job.log
            self.store.jobs.cancel(id, by="a")
        self.clock.run(self.store.settings.lease_seconds * 1.1, self.store)
        self.clock.jump(self.store.settings.keep_seconds)
        self.store.housekeeping.run_once()

        assert {key.decode().split(":")[1] for key in self.redis.keys("npuq:*")} <= LASTING_KEYS
        for key in [b"npuq:counters", *self.redis.keys("npuq:user:*")]:
            assert all(value == b"0" for name, value in self.redis.hgetall(key).items() if name.endswith(b"_bytes"))


def test_random_histories(clock, make_store, redis_server):
    store = make_store(max_attempts=MAX_ATTEMPTS, lease_seconds=3000)
    quick = settings(
        max_examples=40,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Pool(store, redis_server, clock), settings=quick)
