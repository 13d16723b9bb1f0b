"""Gates: finds a job's baselines, and stores what came of the comparison."""

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from npuq import comparison
from npuq.models.gate import OPEN, Gate, GateState
from npuq.models.job import Result
from npuq.models.outcome import Verdict
from npuq.pairing import Case, Pairing, Run
from npuq_pool.errors import Conflict, Missing, Rejected
from npuq_pool.store.connection import Connection, key
from npuq_pool.store.jobs import Jobs
from npuq_pool.store.records import Record, label_tag, path_tag, series_tag, short_digest

_KEPT_SECONDS = 366 * 24 * 3600
_JOBS_TRIED = 200
"""In each index. A baseline that has served before is found however old it is."""


class Gates:
    def __init__(self, connection: Connection, jobs: Jobs) -> None:
        self._connection, self._jobs = connection, jobs

    def decide(self, ids: Sequence[str]) -> Gate:
        """For one job, or for all the shards of a suite. Until this has opened its gate, a job is no baseline."""
        run = [self._jobs.get(id) for id in dict.fromkeys(ids)]
        job = run[0]
        label, limits = _asked_of(run)
        history = self._history(run, label)
        pairing = Pairing(run, history)
        gate = comparison.gate(run, history, pairing, limits)
        if gate.state == GateState.NOT_COMPARED:
            if _carries(job, label) and (not gate.compared or comparison.has_figures(pairing.cases, limits)):
                gate.state, gate.reasons = GateState.FOUNDED.value, []
                gate.remarks.append(f"With nothing to compare with, this job founds the baseline {label}.")
            elif not history:
                gate.reasons = [f"No baseline: no earlier job of this repository, file and device passed with {label}."]
        if all(each.gate == GateState.ACCEPTED for each in run):
            gate.state, gate.remarks, gate.reasons = GateState.ACCEPTED.value, gate.remarks + gate.reasons, []
        self._connection.run("gate", ids=[each.id for each in run], state=gate.state)
        is_next = gate.state in OPEN and _carries(job, label)
        self._keep(label, [*pairing.earlier.values(), *(pairing.cases if is_next else ())])
        return gate

    def accept(self, job_id: str) -> Result:
        """Let a job be a baseline, whatever its gate found."""
        job = self._jobs.get(job_id)
        if job.verdict not in (Verdict.PASSED, Verdict.COMPILED):
            raise Conflict(f"Job {job.id} is {job.verdict or job.state}. Only one that passed can be a baseline.")
        self._connection.run("gate", ids=[job.id], state=GateState.ACCEPTED.value)
        return self._jobs.get(job_id)

    def baseline(self, job_id: str, label: str) -> Result:
        """The first in rank of the jobs that a gate would compare this one with."""
        run = [self._jobs.get(job_id)]
        history = self._history(run, label)
        pairing = Pairing(run, history)
        used = {case.job.id for case in pairing.earlier.values()}
        if not (found := [job for each in history for job in each if job.id in used or not pairing.cases]):
            raise Missing(f"No earlier job with the label {label[:400]} passed on this file, device and shapes.")
        self._keep(label, list(pairing.earlier.values()))
        return found[0]

    def _history(self, run: Run, label: str) -> list[Run]:
        """The runs that may serve, best first. From now on, the newest jobs of that label do not expire."""
        job = run[0]
        found = [each for each in self._earlier(run, label) if _is_comparable(each, job, label)]
        with self._connection.client() as client:
            client.set(key(f"baseline:{label_tag(label)}"), 1, ex=_KEPT_SECONDS)
            records = client.mget([key(f"job:{each.id}") for each in found]) if found else []
        code = {each.id: _code(each, record) for each, record in zip(found, records, strict=True) if record}
        stopped, fit = set(), set()
        for each in reversed(found):
            if each.gate == GateState.FAILED:
                stopped.add(code.get(each.id))
            # Code that was stopped does not get in by running again with a wider limit, or with none.
            if each.gate == GateState.ACCEPTED or (each.gate in (None, *OPEN) and code.get(each.id) not in stopped):
                fit.add(each.id)
        runs: dict[object, list[Result]] = {}
        for each in sorted((each for each in found if each.id in fit), key=lambda each: _rank(each, job)):
            runs.setdefault((code.get(each.id), _whole(each)) if each.shard else each.id, []).append(each)
        return list(runs.values())

    def _earlier(self, run: Run, label: str) -> list[Result]:
        """Newest first."""
        job = run[0]
        paths = [job.path, *(map(str, PurePosixPath(job.path).parents) if job.options.get("pytest") else ())]
        places = [series_tag(job.path, job.params), *map(path_tag, paths)]
        tags = [label_tag(label), f"device:{_kind(job)}"]
        verdicts = {Verdict.PASSED, job.verdict} & {Verdict.PASSED, Verdict.COMPILED}
        with self._connection.client() as client:
            start = min(int(client.zscore(key("index:all"), each.id) or 1) for each in run) - 1
            found = {
                each.id: each
                for place in places
                for verdict in verdicts
                for each in self._jobs.tagged([place, f"verdict:{verdict}", *tags], _JOBS_TRIED, str(start)).jobs
            }
            served = {id.decode() for path in paths for id in client.hvals(_serving(label, path))}
            ids = list(served | found.keys())
            numbers = dict(zip(ids, client.zmscore(key("index:all"), ids) if ids else (), strict=True))
        ids = sorted((id for id in ids if numbers[id] and numbers[id] <= start), key=numbers.__getitem__, reverse=True)
        jobs = (found.get(id) or self._jobs.get(id) for id in ids)
        return [each for each in jobs if each.path in paths and each.verdict in verdicts]

    def _keep(self, label: str, cases: Sequence[Case]) -> None:
        """Remember the job that each kernel rests on, so that it does not expire."""
        with self._connection.client() as client, client.pipeline() as together:
            for case in cases:
                job = case.job
                place = json.dumps([case.title, job.labels.get("repository"), _kind(job), job.params], sort_keys=True)
                together.hset(_serving(label, job.path), short_digest(place), job.id)
                together.expire(_serving(label, job.path), _KEPT_SECONDS)
            together.execute()


def _asked_of(run: Run) -> tuple[str, Any]:
    """The label and the limits."""
    job = run[0]
    if not (label := job.options.get("baseline")):
        raise Rejected(f"Job {job.id} has no gate. Submit it with `baseline`.")
    if unfinished := [each.id for each in run if each.state != "done"]:
        raise Conflict(f"Job {unfinished[0]} has not ended.")
    parts = int(str(job.options.get("shard", "/1")).partition("/")[2])
    if (
        len({_whole(each) for each in run}) > 1
        or not len(run) == len({str(e.options.get("shard")) for e in run}) == parts
    ):
        raise Rejected("A gate is decided for one job, or for all the shards of one suite.")
    if not any(each.verdict in (Verdict.PASSED, Verdict.COMPILED) for each in run):
        raise Conflict(f"Job {job.id} is {job.verdict}. Only one that passed comes to its gate.")
    return str(label), job.options.get("fail_over", {})


def _whole(job: Result) -> str:
    """What the shards of one suite have in common."""
    return json.dumps([job.path, job.params, job.labels, job.options | {"shard": None}], sort_keys=True)


def _code(job: Result, record: bytes) -> str:
    return json.dumps([Record.model_validate_json(record).bundle, job.path, job.params], sort_keys=True)


def _kind(job: Result) -> str:
    return job.ran_on.kind if job.ran_on else ""


def _serving(label: str, path: str) -> bytes:
    return key(f"serving:{label_tag(label)}/{path_tag(path)}")


def _carries(job: Result, label: str) -> bool:
    """Uncommitted work is no baseline for the commit or the branch that it was made on."""
    name, _, value = label.partition("=")
    return job.labels.get(name) == value and not ("dirty" in job.labels and name in ("commit", "branch"))


def _is_comparable(earlier: Result, job: Result, label: str) -> bool:
    # Jobs that release 0862833 stored have a commit, and name no repository.
    is_unknown = "commit" in earlier.labels and "repository" not in earlier.labels
    is_ours = is_unknown or earlier.labels.get("repository") == job.labels.get("repository")
    is_sibling = job.sweep is not None and earlier.sweep == job.sweep
    return is_ours and _carries(earlier, label) and _kind(earlier) == _kind(job) and not is_sibling


def _rank(earlier: Result, job: Result) -> tuple[bool, ...]:
    """In a sweep, many jobs have the same shapes, so those with the same parameters come first."""
    is_elsewhere = earlier.labels.get("repository") != job.labels.get("repository")
    return is_elsewhere, earlier.params != job.params, not comparison.same_chip(earlier, job)
