"""Runs the code on several seeds, on the first again, and once more after timing, and judges every trial."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from npuq_base.findings import Code, SourceLocation
from npuq_runner.checks.log import Check
from npuq_runner.compare.difference import EXACT, Tolerance, blocks, compare
from npuq_runner.compare.opinion import Grade, second_opinion
from npuq_runner.compare.tolerances import tolerance_for
from npuq_runner.job import Job
from npuq_runner.runs.trials import guards, keeping
from npuq_runner.runs.trials.trial import Output, Trial

SEEDS = 3
OTHER_SCALE = 4
REPEATED = "The result changed between runs on the same inputs."
SIGNED = "The inputs are never negative. With signed ones"
LARGER = f"With inputs {OTHER_SCALE} times as large"


def reseed(seed: int) -> None:
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    # `torch.manual_seed` takes milliseconds, for the stack taints that it saves for devices which are not here.
    torch.default_generator.manual_seed(seed)
    if device := getattr(torch, "npu", None):
        device.manual_seed_all(seed)


class Rounds:
    def __init__(self, job: Job, location: SourceLocation | None) -> None:
        self._job = job
        self._location = location
        self.source: SourceLocation | None = None
        """Where wrong values are placed, if that is not the call itself."""
        self._first: list[list[torch.Tensor]] = []
        self.reference_has_state = False

    def run(self, play: Callable[[int], Iterable[Trial]], measure: Callable[[], None]) -> None:
        """`play` makes inputs from a seed and runs the code on them: a trial for each group of inputs."""
        job, seed = self._job, self._job.request.seed
        self.judge(self._remembered(play(seed)))
        for number in range(1, SEEDS):
            self.judge(play(seed + number), f"With random inputs {number + 1} of {SEEDS}:")
        self.judge(self._repeated(play(seed)), REPEATED, is_repeat=True)
        if job.failed():
            return
        measure()
        # Timing calls the two sides unequally often, which would set those that keep a state apart.
        if job.target.measures and not self.reference_has_state:
            job.reporter.stage("running")
            # New values show up a remembered answer, but only a reference can judge them.
            trials = play(seed + SEEDS) if job.checks.passed else self._repeated(play(seed))
            self.judge(trials, "The result was right at first, and wrong after timing.", is_repeat=True)

    def compared(self, output: Output, trial: Trial) -> Check:
        assert output.expected is not None
        tolerance = tolerance_for(output.expected, self._job.request.options, narrow_work=trial.narrow_work)
        difference = compare(output.actual, output.expected, tolerance)
        return Check(not difference.mismatched, output.name, self._location, difference)

    def _remembered(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        for trial in trials:
            if self._job.request.options.keep_outputs and not self._first:
                keeping.keep_outputs(self._job, trial)
            results = (each.actual if each.expected is None else each.expected for each in trial.outputs)
            self._first.append([result.detach().to("cpu", copy=True) for result in results])
            yield trial

    def _repeated(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """An output with no reference is held to its first result."""
        for trial, first in zip(trials, self._first, strict=False):
            outputs = []
            for output, result in zip(trial.outputs, first, strict=False):
                if output.expected is None:
                    output = replace(output, expected=result, is_rerun=True)
                elif output.expected.shape != result.shape or compare(output.expected, result, EXACT).mismatched:
                    self.reference_has_state = True
                outputs.append(output)
            yield replace(trial, outputs=outputs)

    def judge(self, trials: Iterable[Trial], occasion: str = "", is_repeat: bool = False) -> None:
        if self._job.failed():
            return
        for trial in trials:
            kernels = tuple({kernel: None for output in trial.outputs for kernel in output.taint.origin})
            for check in self._failures(trial):
                code = check.code or (Code.RESULT_UNSTABLE if is_repeat else None)
                remark = f"{occasion} {check.remark}".strip()
                place = (check.difference and not check.code and self.source) or self._location
                self._job.checks.record(replace(check, location=place, remark=remark, code=code, kernels=kernels))
            if self._job.failed():
                keeping.keep_mismatch(self._job, trial)
                return

    def _failures(self, trial: Trial) -> Iterator[Check]:
        """Those of the trial's checks that fail. The ones that hold are recorded on the way."""
        yield from trial.faults
        yield from filter(None, map(guards.check_unchanged, trial.inputs))
        for output in trial.outputs:
            if failure := next(filter(None, (guard(output) for guard in guards.OUTPUT_GUARDS)), None):
                yield failure
            elif output.expected is not None:
                check = self.compared(output, trial)
                check = check if check.passed or output.is_rerun else self._against_exact(output, trial) or check
                if not check.passed:
                    yield check
                elif not output.is_rerun:
                    self._count(check, output)

    def _against_exact(self, output: Output, trial: Trial) -> Check | None:
        """A kernel that is closer to the exact result than its reference is, is right."""
        try:
            exact = trial.exact()[output.name] if trial.exact and trial.narrow_work else None
        except Exception:  # The reference works only in its own precision.
            return None
        if exact is None or exact.shape != output.actual.shape:
            return None
        if not (check := self.compared(replace(output, expected=exact.to(output.actual.dtype)), trial)).passed:
            return None
        message = f"The reference loses precision in {output.name}, so it was run again in float32, and that was used."
        self._job.reporter.note(Code.REFERENCE_IMPRECISE, message, self._location)
        return check

    def probe(self, play: Callable[[], Trial], code: Code, occasion: str) -> None:
        """Warn of a difference on inputs of another kind than the job's own, for which the code may not be meant."""
        try:
            with self._job.reporter.diverting_errors():
                trial = play()
        except Exception:  # One side refuses them.
            return
        for difference in far_from_the_reference(trial):
            self._job.reporter.warn(code, f"{occasion}, {difference}", self._location)

    def _count(self, check: Check, output: Output) -> None:
        job, difference = self._job, check.difference
        assert difference is not None
        if difference.expected_nan:
            message = (
                f"The reference gives NaN in {output.name}, which checks nothing. Choose inputs that it is meant for."
            )
            job.reporter.warn(Code.REFERENCE_NOT_FINITE, message, self._location)
        if difference.max_abs_error is None:
            job.checks.shortfall = f"the reference gave no finite value for {output.name}"
            return
        job.checks.record(check, output.taint.origin, output.taint.parts)
        job.checks.warn_of_loose_tolerance(check)


def far_from_the_reference(trial: Trial) -> Iterator[str]:
    """What is further off than rounding explains, where the reference is finite."""
    for output in (each for each in trial.outputs if each.expected is not None and is_finite(each.expected)):
        assert output.expected is not None
        if wrong_shape := guards.check_shape(output):
            yield f"{output.name} differs: {wrong_shape.remark}"
        elif not any(block.double().any() for block in blocks(output.expected)):
            if (difference := compare(output.actual, output.expected, Tolerance(0, 1e-2))).mismatched:
                yield f"{output.name} differs: {difference.describe()}"
        elif (seen := second_opinion(output.actual, output.expected, trial.narrow_work)) and seen.grade >= Grade.FAR:
            yield f"{output.name} differs: {seen.description}"


def is_finite(tensor: torch.Tensor) -> bool:
    return all(bool((each if each.is_complex() else each.double()).isfinite().all()) for each in blocks(tensor))
