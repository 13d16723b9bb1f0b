"""A plain function that takes tensors and launches kernels itself, beside its reference."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import torch

from npuq_base.findings import Code, SourceLocation
from npuq_runner.job import Job
from npuq_runner.records import KernelRecord
from npuq_runner.runs.trials.host import copied, launched_within, no_reference, scaled
from npuq_runner.runs.trials.rounds import LARGER, OTHER_SCALE, SIGNED, Rounds, reseed
from npuq_runner.runs.trials.sides import Answer, Arguments, Group, Side, trial_of, with_signs
from npuq_runner.runs.trials.trial import Trial
from npuq_runner.targets.poisoning import PoisonAllocations


class Wrapper:
    def __init__(
        self, job: Job, wrapper: Side, reference: Side | None, make_group: Callable[[], Group], location: SourceLocation
    ) -> None:
        self._job, self._wrapper, self._reference = job, wrapper, reference
        self._make_group, self._location = make_group, location
        self._provenance = job.new_provenance()
        self._rounds = Rounds(job, location)
        self._arguments = Arguments(job.target.device)
        self._launched: set[KernelRecord] = set()

    def run(self) -> None:
        job, seed = self._job, self._job.request.seed
        with torch.no_grad():
            if not job.target.computes:
                self._wrapper.call(*copied(self._make_group(), job.target.device))
                return
            job.checks.allow_gaps()
            job.launches.around = self._provenance.pause
            job.launches.listeners.append(self._provenance.launched)
            self._rounds.run(self._play, self._measure)
            if job.failed():
                return
            if self._reference and not self._rounds.reference_has_state:
                group = self._group(seed)
                if signed := with_signs(group):
                    self._rounds.probe(lambda: self._trial(signed, seed), Code.DIFFERS_ON_SIGNED_INPUTS, SIGNED)
                larger = scaled(group, OTHER_SCALE)
                self._rounds.probe(lambda: self._trial(larger, seed), Code.DIFFERS_ON_OTHER_INPUTS, LARGER)
        self._warn_of_idle_kernels()

    def _group(self, seed: int) -> Group:
        reseed(seed)
        return self._make_group()

    def _play(self, seed: int) -> Iterator[Trial]:
        yield self._trial(self._group(seed), seed)

    def _trial(self, group: Group, seed: int) -> Trial:
        """Each side has its own copies and the same random state."""
        target, kernels, reference = self._job.target, self._job.kernels, self._reference
        with launched_within(kernels) as by_reference:
            expected = reference.expect(group, seed) if reference else None
        arguments = self._arguments.of(group)
        reseed(seed)
        poisoning = PoisonAllocations(target.synchronize) if target.needs_poisoning else nullcontext()
        with launched_within(kernels) as launched, self._provenance, poisoning:
            actual = Answer.of(self._wrapper.call(*arguments), arguments)
        target.synchronize()
        self._launched |= launched
        if reference and launched and launched <= by_reference:
            raise no_reference(reference.name, next(iter(launched)))
        exact = partial(reference.exact, group, seed) if reference else None
        return trial_of(self._wrapper.name, group, actual, expected, exact, self._provenance.of)

    def _measure(self) -> None:
        job, wrapper, reference = self._job, self._wrapper, self._reference
        job.measurer.measure()
        if reference and job.target.measures:
            group = self._group(job.request.seed)
            ours, theirs = (partial(side.call, *copied(group, side.device)) for side in (wrapper, reference))
            job.measurer.compare(wrapper.name, ours, reference.name, theirs)

    def _warn_of_idle_kernels(self) -> None:
        job, name = self._job, self._wrapper.name
        if not self._launched:
            job.reporter.warn(Code.NO_KERNEL_LAUNCHED, f"{name} launches no TileLang or Triton kernel.", self._location)
        for kernel in job.kernels if self._reference else ():
            if kernel.launches and not kernel.checked:
                job.checks.shortfall = job.checks.shortfall or f"no kernel's output reaches the result of {name}"
                message = f"{kernel.name} ran, but {name} does not use its output."
                job.reporter.warn(Code.OUTPUT_UNREAD, message, kernel.location)
