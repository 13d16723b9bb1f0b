"""The third run of a pair. The solution's processes are dead. This one runs the reference, and compares."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner import parcels
from npuq_runner.compare.difference import EXACT, compare
from npuq_runner.errors import Stop
from npuq_runner.job import Job
from npuq_runner.runs.pair import models
from npuq_runner.runs.pair.credit import Credit, Launched
from npuq_runner.runs.pair.models import Call, Plan
from npuq_runner.runs.pair.work import Operators, Tally
from npuq_runner.runs.trials import keeping
from npuq_runner.runs.trials.host import as_tensor, copied, launched_within, no_reference
from npuq_runner.runs.trials.rounds import LARGER, REPEATED, SIGNED, Rounds, far_from_the_reference, is_finite, reseed
from npuq_runner.runs.trials.sides import Answer, Group, Side, trial_of
from npuq_runner.runs.trials.trial import Trial

_OCCASIONS = {"first": "", "another": "With other random inputs:", "repeat": REPEATED, "timed": "Before timing:"}
_PROBES = {
    "signed": (Code.DIFFERS_ON_SIGNED_INPUTS, SIGNED),
    "weights": (Code.DIFFERS_ON_OTHER_INPUTS, "With other weights than the ones and zeros that the model starts from"),
    "larger": (Code.DIFFERS_ON_OTHER_INPUTS, LARGER),
}


@dataclass(frozen=True)
class _Reply:
    """What the candidate's run wrote of one call."""

    operators: Tally
    kernels: list[Launched]
    results: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, torch.Tensor] = field(default_factory=dict)
    error: str | None = None
    timed: dict[int, dict[str, Any]] = field(default_factory=dict)
    idle: int = 0
    """The timed calls that launched no kernel."""


def run_judge(job: Job) -> None:
    plan, contents = models.read_plan(job)
    models.route_to(job, path := models.problem_path(job))
    reseed(plan.seed)
    problem = job.loader.load(path)
    model = models.on_the_device(job, models.build(job, problem, "Model", next(contents).arguments, plan.seed))
    heading, replies = _read_replies(job)
    judge, weights = (
        _Judge(job, model, plan, SourceLocation(job.request.path, heading["line"])),
        models.samples_of(model),
    )
    with torch.no_grad():
        for call in contents:
            judge.take(call, next(replies))
            if job.failed():
                _note_other_weights(job, weights, heading["weights"], judge.location)
                return
    judge.close()


def _read_replies(job: Job) -> tuple[dict[str, Any], Iterator[_Reply]]:
    contents = parcels.read(job.request.parcels["answers"], is_trusted=False)

    def take(convert: Any) -> Any:
        try:
            return convert(next(contents))
        except Exception as error:
            message = f"What the solution's run left for the judge cannot be read: {error!r:.200}"
            raise Stop(Finding(Code.VERDICT_REFUSED, message, verdict="unverified")) from None

    def launched(fields: dict[str, Any]) -> Launched:
        file, line = fields["place"]
        return replace(Launched(**fields), place=(file and str(file)[:1024], line and int(line)))

    def reply(fields: dict[str, Any]) -> _Reply:
        operators = {str(name): [int(figures[n]) for n in range(4)] for name, figures in fields["operators"].items()}
        return replace(_Reply(**fields), operators=operators, kernels=list(map(launched, fields["kernels"])))

    heading = take(lambda fields: {"line": fields["line"] and int(fields["line"]), "weights": dict(fields["weights"])})
    return heading, iter(partial(take, reply), None)


class _Judge:
    def __init__(self, job: Job, model: Any, plan: Plan, location: SourceLocation) -> None:
        self.location = location
        self._job, self._plan, self._reference = job, plan, Side("Model", model, job.target.device)
        self._rounds, self._credit = Rounds(job, location), Credit(job, location)
        self._operators = Operators(lambda: job.launches.total)
        self._probed: list[Finding] = []
        self._follows_control = self._has_state = False

    def take(self, call: Call, reply: _Reply) -> None:
        if self._has_state:
            return
        self._rounds.source = self._job.reporter.location(*reply.kernels[-1].place) if reply.kernels else None
        if call.kind in _PROBES:
            self._probe(call, reply)
            return
        trial = self._trial(call.group, call.seed, reply)
        if call.kind == "control":
            self._follows_control = True
            self._credit.take_control(trial, None if reply.error else self._rounds, reply.kernels)
            return
        if self._job.request.options.keep_outputs and not (
            self._job.checks.passed or self._job.request.batch.first_call
        ):
            keeping.keep_outputs(self._job, trial)
        self._credit.take(reply.kernels, reply.operators, self._operators.tally)
        if self._is_in_step(call.group, call.seed, trial):
            names = list(dict.fromkeys(each.name for each in reply.kernels))
            way = f"It came through {', '.join(names)}." * (len(names) > 1)
            self._rounds.judge([trial], f"{way} {_OCCASIONS[call.kind]}", is_repeat=call.kind == "repeat")
        if call.kind == "timed" and not self._job.failed():
            self._take_timed(call, reply)

    def close(self) -> None:
        for finding in self._probed:
            self._job.reporter.finding(finding)
        self._credit.close()

    def _trial(self, group: Group, seed: int, reply: _Reply) -> Trial:
        self._operators.tally = {}
        with launched_within(self._job.kernels) as by_reference:
            expected = self._reference.expect(group, seed, self._operators.counting())
        if reply.kernels and {each.digest for each in reply.kernels} <= {each.digest for each in by_reference}:
            raise no_reference("Model", next(iter(by_reference)))
        actual = expected if reply.error else Answer(reply.results, reply.arguments)
        return trial_of("ModelNew", group, actual, expected, partial(self._reference.exact, group, seed))

    def _is_in_step(self, group: Group, seed: int, trial: Trial) -> bool:
        """A model that keeps a state is spoilt by the control for good, and timing calls it more often."""
        compared = (
            each for each in trial.outputs if each.expected is not None and each.actual.shape == each.expected.shape
        )
        if self._follows_control and not all(self._rounds.compared(each, trial).passed for each in compared):
            again = self._reference.expect(group, seed)
            results = zip(trial.outputs, map(as_tensor, filter(torch.is_tensor, again.results.values())), strict=False)
            self._has_state = any(_differ(output.expected, result) for output, result in results)
        return not self._has_state

    def _probe(self, call: Call, reply: _Reply) -> None:
        """Only inputs of another scale may be beyond what the solution is meant for."""
        model, is_weights = self._reference.call, call.kind == "weights"
        try:
            with models.other_weights(model, self._plan.constants, call.seed) if is_weights else nullcontext():
                trial = self._trial(call.group, call.seed, reply)
        except Exception as error:
            if self._job.target.is_fault(error):
                raise
            return
        if not all(each.expected is None or is_finite(each.expected) for each in trial.outputs):
            return
        differences = [*(each.remark for each in trial.faults), *far_from_the_reference(trial)]
        if call.kind != "larger" and reply.error:
            differences = [f"ModelNew fails, and the reference does not: {reply.error}"]
        elif not reply.error:
            self._credit.take(reply.kernels, reply.operators, self._operators.tally)
        if differences and self._is_in_step(call.group, call.seed, trial):
            (code, occasion), place = _PROBES[call.kind], self._rounds.source or self.location
            grade: Any = ("warning", place) if call.kind == "larger" else ("error", place, "mismatch")
            self._probed.append(Finding(code, f"{occasion}, {differences[0]}", *grade))

    def _take_timed(self, call: Call, reply: _Reply) -> None:
        job, device, self._follows_control = self._job, self._job.target.device, True
        if reply.idle:
            self._credit.take([], {}, {})
        for number, results in reply.timed.items():
            group = copied(call.nth(number, copied((call.group, call.other), device)), "cpu")
            trial = self._trial(group, call.seed, _Reply({}, [], results))
            if any(each.name in results for each in trial.outputs) and self._is_in_step(group, call.seed, trial):
                self._rounds.judge([trial], "The result was right at first, and wrong while it was timed.", True)
        if reply.timed and not job.failed():
            run = partial(self._reference.call, *copied(call.group, device))
            job.measurer.time_alone("Model", run, lambda: None)


def _differ(one: Any, other: Any) -> bool:
    return one is not None and (one.shape != other.shape or compare(one, other, EXACT).mismatched > 0)


def _note_other_weights(job: Job, ours: dict[str, Any], theirs: dict[str, Any], location: SourceLocation) -> None:
    for name, sample in ours.items():
        if torch.is_tensor(other := theirs.get(name)) and not torch.equal(other.to(sample.dtype), sample):
            job.reporter.note(Code.WEIGHTS_DIFFER, f"The two models drew {name} differently.", location)
            return
