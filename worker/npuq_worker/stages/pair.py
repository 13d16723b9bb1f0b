"""A pair is three runs: prepare, candidate and judge. The first and the last never run the solution."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from npuq.formatting import latency
from npuq.models.outcome import Finding, Outcome
from npuq_base.findings import Code
from npuq_base.protocol import Batch, Part
from npuq_worker.events import CausesFound, Claim, EffortsSeen, OperatorsCounted, Prepared
from npuq_worker.facts import Facts
from npuq_worker.run import Observer, Run, Step, run_once
from npuq_worker.sandbox.base import Sandbox
from npuq_worker.task import Task
from npuq_worker.verdict import has_failed

_STAGES = {"prepare": "preparing", "judge": "judging"}
_CLOCK_FACTOR, _LAP_NOISE_SECONDS = 3, 0.02


def run_pair(sandbox: Sandbox, task: Task, observer: Observer) -> Run:
    """Gives the candidate's run, with what the judge found among its facts."""
    pair = _Pair(sandbox, task, observer)
    run = pair.run(Batch())
    # A solution may draw its weights in another order. It is then judged on the reference's, if that makes it right.
    if notes := [each for each in run.facts.claims if each.finding.code == Code.WEIGHTS_DIFFER]:
        again = pair.run(Batch(shares_weights=True))
        if again.exit.stopped_for == "cancel" or again.trouble or not has_failed(again):
            run, notes[0].finding.message = again, f"{notes[0].finding.message} ModelNew was given those of Model."
            run.facts.note(notes[0])
    run.facts.outcome.timings = {stage: round(seconds, 6) for stage, seconds in pair.timings.items()}
    run.has_started = pair.has_started
    return run


class _Quiet(Observer):
    """The outcome so far is the candidate's."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def output(self, text: str) -> None:
        self._observer.output(text)

    def should_stop(self) -> bool:
        return self._observer.should_stop()


class _Pair:
    def __init__(self, sandbox: Sandbox, task: Task, observer: Observer) -> None:
        self._sandbox, self._task, self._observer = sandbox, task, observer
        self.timings: dict[str, float] = {}
        self.has_started = False

    def run(self, batch: Batch) -> Run:
        judged: list[Run] = []
        while True:
            if has_failed(prepared := self._run("prepare", batch)):
                return prepared
            plan = prepared.facts.last(Prepared)
            candidate = self._run("candidate", batch, plan.hidden)
            if self._task.mode == "rehearse" or self._task.options.compile_only:
                return candidate
            if has_failed(candidate):
                _uncheck(candidate.facts.outcome)
                return candidate
            judged.append(self._run("judge", batch))
            if has_failed(judged[-1]) or plan.next_call is None:
                return _joined(candidate, judged, self._sandbox.spec.limits.artifact_bytes)
            batch = replace(batch, first_call=plan.next_call, efforts=candidate.facts.last(EffortsSeen).efforts)

    def _run(self, part: Part, batch: Batch, hidden: Sequence[str] = ()) -> Run:
        task, observer = self._task, self._observer
        if part == "candidate":
            task = replace(task, seed=0, files=[file for file in task.files if file.path not in hidden])
        else:
            # As another user, with a cache and a uid that no solution has had.
            task, observer = replace(task, user=f"{task.user}\0judge"), _Quiet(observer)
        spent = sum(seconds for stage, seconds in self.timings.items() if stage != "starting")
        parcel, given = {"prepare": ("inputs", []), "candidate": ("answers", ["inputs"])}.get(
            part, (None, ["inputs", "answers"])
        )
        if part == "judge":
            self._observer.stage("judging")
        step = Step(part, batch, parcel=parcel, given=given, timeout=max(task.timeout - spent, 0.001))
        run = run_once(self._sandbox, task, observer, step)
        self.has_started |= run.has_started
        for stage, seconds in run.facts.outcome.timings.items():
            stage = stage if stage == "starting" else _STAGES.get(part, stage)
            self.timings[stage] = self.timings.get(stage, 0) + seconds
        return run


def _joined(candidate: Run, judged: list[Run], artifact_bytes: int) -> Run:
    facts, outcome, last = candidate.facts, candidate.facts.outcome, judged[-1]
    if any(each.finding.code in (Code.OUTPUT_UNWRITTEN, Code.OUTPUT_NOT_FINITE) for each in last.facts.claims):
        facts.note(*facts.last(CausesFound).findings)
    for judge in judged:
        outcome.checks += judge.facts.outcome.checks
        facts.note(*(each for each in judge.facts.claims if each not in facts.claims))
        for counted in judge.facts.all_of(OperatorsCounted):
            outcome.operators, outcome.torch_share = counted.operators, counted.torch_share
    facts.end, facts.stage, facts.garbled = last.facts.end, last.facts.stage, facts.garbled or last.facts.garbled
    if facts.end:
        facts.end.passed = sum(each.facts.end.passed for each in judged if each.facts.end)
    if has_failed(last) or any(each.finding.severity == "error" for each in facts.claims):
        _uncheck(outcome)
    _join_latencies(facts, last.facts.outcome)

    artifacts = {name: content for judge in judged for name, content in judge.artifacts.items()}
    for name, content in sorted(candidate.artifacts.items(), key=lambda each: len(each[1])):
        if len(content) + sum(map(len, artifacts.values())) <= artifact_bytes:
            artifacts.setdefault(name, content)
    exit = last.exit if last.death else candidate.exit
    return replace(last, facts=facts, exit=exit, artifacts=artifacts, suspect=candidate.suspect or last.suspect)


def _uncheck(outcome: Outcome) -> None:
    for kernel in outcome.kernels:
        kernel.checked = False
        for output in kernel.outputs:
            output.compared = 0


def _join_latencies(facts: Facts, judged: Outcome) -> None:
    """The candidate's figure stands only if the judge passed its timed calls, and this process's clock bears it out."""
    outcome = facts.outcome
    ours = next((each for each in outcome.comparisons if each.name == "ModelNew"), None)
    theirs = next((each for each in judged.comparisons if each.name == "Model"), None)
    outcome.comparisons = [each for each in outcome.comparisons if each.name != "ModelNew"]
    if not ours or not all(check.passed for check in outcome.checks):
        return
    claimed, outside = ours.latency.median_us, _least_us_for_a_call(facts)
    if outside is None or outside > _CLOCK_FACTOR * claimed:
        seen = "did not see its calls" if outside is None else f"saw at least {latency(outside)}"
        message = f"ModelNew's own clock gave {latency(claimed)} a call, and the worker's {seen}. So it has no latency."
        facts.note(Claim(finding=Finding(code=Code.CLOCK_DISAGREES, severity="warning", message=message)))
        return
    baseline = theirs and theirs.latency
    speedup = float(f"{baseline.median_us / claimed:.4g}") if baseline and claimed else None
    outcome.comparisons.append(
        ours.model_copy(update={"baseline": "Model", "baseline_latency": baseline, "speedup": speedup})
    )


def _least_us_for_a_call(facts: Facts) -> float | None:
    """A busy machine only makes a lap longer, so the shortest of each kind counts."""
    laps = [(lap, ended - began) for (_, began), (lap, ended) in pairwise(facts.laps) if lap.calls > 0]
    busy, idle = ([(seconds, lap.calls) for lap, seconds in laps if lap.is_idle == each] for each in (False, True))
    if not (busy and idle):
        return None
    return (min(busy)[0] - min(idle)[0] - _LAP_NOISE_SECONDS) / min(busy)[1] * 1e6
