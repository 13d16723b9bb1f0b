"""A gate fails closed, and each kernel finds its own baseline."""

import pytest

from npuq.models.request import Submission
from npuq_pool.errors import Conflict, Rejected
from tests.pool.test_limits import exists
from tests.support.redis_fixtures import script

SHAPES = [[4, 256]] * 3


def kernel(factory, ub=100, shapes=SHAPES, **arguments):
    fields = {
        "qualified_name": f"ew.py::{factory}",
        "arguments": arguments,
        "memory": {"ub": {"used": ub, "limit": 999}},
    }
    return {"name": "main", "shapes": shapes, "launches": 1} | fields


ADD, MUL, WORSE = kernel("add", 800), kernel("mul"), kernel("mul", 400)


class History:
    def __init__(self, store, worker):
        self.store, self._worker = store, worker

    def run(self, *kernels, branch="main", labels=None, verdict="passed", path="ew.py", **options):
        labels = {"repository": "ours", "commit": "c", "branch": branch} | (labels or {})
        source = f"# {kernels}" if "shard" not in options else ""
        self.last = self.store.jobs.submit("ann", script(source, path, label=labels, device="emulator", **options)).id
        shard = {"shard": {"collected": 2, "selected": 1, "digest": ""}} if "shard" in options else {}
        self._worker.finish(self._worker.claim(), verdict, kernels=kernels, ran_on={"kind": "emulator"}, **shard)
        return self.last

    def gate(self, *kernels, **options):
        asked = {"baseline": "branch=main", "fail_over": {"memory": 0}} | options
        return self.store.gates.decide([self.run(*kernels, **asked)])


@pytest.fixture
def history(make_store, hand_worker):
    return History(make_store(keep_seconds=1000), hand_worker)


def test_a_red_gate_stays_red_until_it_is_accepted(history):
    assert [history.gate(each).state for each in (MUL, WORSE, WORSE)] == ["founded", "failed", "failed"]
    red = history.last
    history.run(WORSE)
    assert history.gate(WORSE, fail_over={"memory": 1000}).state == "passed"
    assert history.gate(WORSE).state == history.store.jobs.get(red).gate == "failed"
    assert history.store.gates.accept(red).gate == "accepted"
    assert history.gate(WORSE, branch="topic").baselines == [red]
    assert history.store.gates.decide([red]).state == "accepted"


def test_a_job_whose_gate_was_never_decided_is_no_baseline(history):
    history.gate(MUL)
    history.run(WORSE, baseline="branch=main")
    assert history.gate(WORSE, baseline="branch=mian").state == "not_compared"
    assert history.gate(WORSE).state == "failed"


@pytest.mark.parametrize("labels", [{"repository": "theirs"}, {"dirty": "true"}])
def test_neither_is_another_repositorys_job_nor_uncommitted_work(history, labels):
    history.run(MUL)
    history.run(WORSE, labels=labels)
    assert history.gate(WORSE, branch="topic").state == "failed"


def test_a_gate_that_compared_nothing_is_not_open(history):
    assert (
        history.gate(MUL, branch="topic").state == history.gate(MUL, labels={"dirty": "true"}).state == "not_compared"
    )
    history.run(MUL)
    assert history.gate(MUL, fail_over={"latency": 5}).state == "not_compared"
    assert history.gate(kernel("mul", shapes=[[8]]), branch="topic").state == "not_compared"
    assert history.gate(WORSE, branch="topic", verdict="compiled", compile_only=True).state == "failed"


def test_a_partial_run_blinds_nothing(history):
    full, partial = history.run(ADD, MUL), history.run(ADD, args=["-k", "add"])
    found = history.gate(ADD, WORSE, kernel("sub", shapes=[[8]]), branch="topic")
    assert (found.state, found.baselines, found.new) == ("failed", [partial, full], ["ew.py::sub 8"])
    assert "compared 2 of 3 kernels" in found.remarks[0]
    alone = history.gate(WORSE, branch="topic", args=["-k", "mul"])
    assert [(each.before, each.after) for each in alone.changes] == [(100, 400)]


def test_one_file_of_a_suite_is_held_against_the_whole(history):
    history.run(MUL, path="tests/test_a.py")
    files = [{"path": "tests/test_a.py", "content": ""}]
    whole = {"pytest": True, "label": {"repository": "ours", "branch": "main"}}
    job = history.store.jobs.submit("ann", Submission(path="tests", files=files, options=whole))
    history._worker.finish(history._worker.claim(), kernels=[MUL], ran_on={"kind": "emulator"})
    assert history.gate(WORSE, branch="topic", path="tests/test_a.py", pytest=True).baselines == [job.id]


def test_a_renamed_kernel_is_compared_only_beyond_doubt(history):
    history.run(ADD, MUL)
    assert history.gate(ADD, kernel("times", 400), branch="topic").state == "failed"
    both = history.gate(kernel("plus"), kernel("times", 400), branch="topic")
    assert (both.state, len(both.new), len(both.vanished)) == ("not_compared", 2, 2)
    assert history.gate(ADD, kernel("sub", 400), branch="topic", args=["-k", "not mul"]).compared == 1


def test_a_kernel_vanishes_once(history):
    history.run(ADD, MUL)
    assert [len(history.gate(ADD).vanished) for _ in range(2)] == [1, 0]


def test_builds_that_ran_side_by_side_are_not_each_others_baseline(history):
    small, large = kernel("mul", 100, block=32), kernel("mul", 400, block=128)
    history.run(large)
    history.run(small)
    assert history.gate(large, branch="topic").state == "failed"
    history.run(small, large)
    history.run(small, args=["-k", "32"])
    assert history.gate(large, branch="topic", args=["-k", "128"]).state == "passed"


def test_shards_are_one_run(history):
    def shards(*kernels, **options):
        asked = {"baseline": "branch=main", "fail_over": {"memory": 0}, "pytest": True} | options
        return [history.run(each, shard=f"{number}/2", **asked) for number, each in enumerate(kernels, 1)]

    assert history.store.gates.decide(shards(ADD, MUL)).state == "founded"
    swapped = shards(WORSE, ADD, branch="topic")
    with pytest.raises(Rejected, match="all the shards"):
        history.store.gates.decide(swapped[1:])
    found = history.store.gates.decide(swapped)
    assert (found.state, found.compared, found.vanished) == ("failed", 2, [])


def test_only_a_job_that_passed_is_accepted(history):
    with pytest.raises(Conflict, match="mismatch"):
        history.store.gates.accept(history.run(MUL, verdict="mismatch"))


def test_what_a_gate_rests_on_does_not_expire(history, clock, monkeypatch):
    history.gate(ADD, MUL)
    full = history.last
    history.gate(ADD, args=["-k", "add"])
    history.gate(WORSE)
    red = history.last
    clock.jump(1100)
    history.store.housekeeping.run_once()
    assert [exists(history.store, each) for each in (full, red)] == [True, False]
    monkeypatch.setattr("npuq_pool.store.gates._JOBS_TRIED", 1)
    assert history.gate(ADD, WORSE).state == "failed"
