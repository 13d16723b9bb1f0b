"""A function on tensors beside its reference: `ModelNew` beside `Model`, or a kernel's wrapper beside its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from npuq_base.findings import Code, SourceLocation
from npuq_runner.checks.log import Check
from npuq_runner.checks.provenance import Provenance, tensors_in
from npuq_runner.context import Job
from npuq_runner.harness import guards
from npuq_runner.harness.host import WideProducts, as_tensor, copied, leaves
from npuq_runner.harness.rounds import Rounds, reseed
from npuq_runner.harness.tolerances import is_narrow
from npuq_runner.harness.trial import Input, Output, Trial
from npuq_runner.targets.poisoning import PoisonAllocations
from npuq_runner.wording import listed

Group = Sequence[Any]
"""The arguments of one call."""


@dataclass(frozen=True)
class Side:
    name: str
    call: Callable[..., Any]


class Pair:
    def __init__(
        self,
        job: Job,
        candidate: Side,
        reference: Side | None,
        make_groups: Callable[[], list[Group]],
        location: SourceLocation,
    ) -> None:
        self._job = job
        self._candidate = candidate
        self._reference = reference
        self._make_groups = make_groups
        self._location = location
        self._provenance = Provenance()
        self._rounds = Rounds(job, location, self._play)
        self._launches = 0

    def run(self) -> None:
        job = self._job
        with torch.no_grad():
            if not job.target.computes:
                for group in self._make_groups():
                    self._candidate.call(*copied(group, job.target.device))
                return
            job.checks.allow_gaps()
            job.launches.around = self._provenance.pause
            job.launches.listeners.append(self._provenance.launched)
            self._rounds.run(self._measure)
            if job.failed():
                return
            self._try_signed_inputs()
        self._warn_of_idle_kernels()

    def _groups(self, seed: int) -> list[Group]:
        reseed(seed)
        return self._make_groups()

    def _play(self, seed: int) -> Iterator[Trial]:
        for group in self._groups(seed):
            yield self._trial(group, seed)

    def _trial(self, group: Group, seed: int) -> Trial:
        """Each side has its own copies and the same random state. The reference's result leaves the device first."""
        target, kernels = self._job.target, self._job.kernels
        expected, left_by_reference = None, group
        if self._reference:
            arguments = copied(group, target.device)
            reseed(seed)
            with WideProducts() if target.device == "cpu" else nullcontext():
                expected, left_by_reference = copied((self._reference.call(*arguments), arguments), "cpu")
        arguments = copied(group, target.device)
        reseed(seed)
        launches = sum(kernel.launches for kernel in kernels)
        poisoning = PoisonAllocations(target.synchronize) if target.needs_poisoning else nullcontext()
        with self._provenance, poisoning:
            actual = self._candidate.call(*arguments)
        target.synchronize()
        self._launches += sum(kernel.launches for kernel in kernels) - launches

        trial = Trial([], [], narrow_work=any(is_narrow(tensor.dtype) for tensor in tensors_in(group)))
        self._add_results(trial, actual, expected)
        self._add_arguments(trial, group, arguments, left_by_reference)
        return trial

    def _add_results(self, trial: Trial, actual: Any, expected: Any) -> None:
        results = leaves(actual, "output")
        wanted = leaves(expected, "output") if self._reference else dict.fromkeys(results)
        if len(results) == len(wanted) == 1:  # A result alone, or in a list of one, is the same result.
            wanted = dict(zip(results, wanted.values(), strict=True))
        if results.keys() != wanted.keys():
            remark = f"It returns {listed(results) or 'nothing'}, and the reference {listed(wanted) or 'nothing'}."
            trial.faults.append(Check(False, self._candidate.name, remark=remark, code=Code.WRONG_OUTPUTS))
            return
        for name, value in results.items():
            tensor, other = as_tensor(value), as_tensor(wanted[name])
            if tensor is not None and (other is not None or not self._reference):
                trial.outputs.append(self._output(name, tensor, other))
            elif self._reference and (tensor is not None or other is not None or value != wanted[name]):
                remark = f"It is {_sketch(value)}, and the reference's is {_sketch(wanted[name])}."
                trial.faults.append(Check(False, name, remark=remark, code=Code.WRONG_OUTPUTS))

    def _add_arguments(self, trial: Trial, before: Group, after: Group, left_by_reference: Group) -> None:
        """An argument may change only as the reference changes it. If nothing is returned, it has to."""
        returns_nothing = not trial.outputs
        changed, wanted = leaves(list(after), "input"), leaves(list(left_by_reference), "input")
        for name, tensor in leaves(list(before), "input").items():
            if not isinstance(tensor, torch.Tensor):
                continue
            given = Input(name, tensor, changed[name])
            in_place = guards.check_unchanged(Input(name, tensor, wanted[name]))
            if in_place and (returns_nothing or guards.check_unchanged(given)):
                trial.outputs.append(self._output(name, given.after, wanted[name]))
            elif self._reference or not returns_nothing:
                trial.inputs.append(given)

    def _output(self, name: str, actual: torch.Tensor, expected: torch.Tensor | None) -> Output:
        return Output(name, actual, expected, list(self._provenance.of(actual) or self._provenance.in_arrays))

    def _measure(self) -> None:
        job, reference = self._job, self._reference
        job.measurer.measure()
        if reference and job.target.measures:
            group = self._groups(job.request.seed)[0]
            ours, theirs = copied(group, job.target.device), copied(group, job.target.device)
            job.measurer.compare(
                self._candidate.name,
                lambda: self._candidate.call(*ours),
                reference.name,
                lambda: reference.call(*theirs),
            )

    def _try_signed_inputs(self) -> None:
        """On inputs from `torch.rand`, a ReLU that does nothing is right. But they are all that was asked for."""
        seed = self._job.request.seed
        group = self._groups(seed)[0]
        floats = [tensor for tensor in tensors_in(group) if tensor.is_floating_point() and tensor.itemsize > 1]
        if not self._reference or self._rounds.reference_has_state or not floats or any((t < 0).any() for t in floats):
            return
        try:
            trial = self._trial(tree_map_only(torch.Tensor, _with_signs, group), seed)
        except Exception:  # One side refuses them.
            return
        for output in trial.outputs:
            if guards.check_shape(output) or (check := self._rounds.compared(output, trial)).passed:
                continue
            if check.difference and not check.difference.expected_nan:
                message = f"The inputs are never negative. With signed ones, {output.name} differs: {check.message}"
                self._job.reporter.warn(Code.DIFFERS_ON_SIGNED_INPUTS, message, self._location)

    def _warn_of_idle_kernels(self) -> None:
        job, name = self._job, self._candidate.name
        if not self._launches:
            job.reporter.warn(Code.NO_KERNEL_LAUNCHED, f"{name} launches no TileLang kernel.", self._location)
        if not self._reference:
            return
        for kernel in job.kernels:
            if kernel.launches and not kernel.checked:
                job.checks.discounted = job.checks.discounted or f"no kernel's output reaches the result of {name}"
                job.reporter.warn(
                    Code.OUTPUT_UNREAD, f"{kernel.name} ran, but {name} does not use its output.", kernel.location
                )


def _with_signs(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point() or tensor.itemsize == 1:
        return tensor
    return torch.where(torch.rand(tensor.shape, device=tensor.device) < 0.5, -tensor, tensor)


def _sketch(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)[:80]
