"""A function on tensors beside its reference: `ModelNew` beside `Model`, or a kernel's wrapper beside its own."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.utils._pytree import tree_map_only

from npuq_base.findings import Code, SourceLocation
from npuq_runner.checks.log import Check
from npuq_runner.checks.provenance import tensors_in
from npuq_runner.checks.tolerances import is_narrow
from npuq_runner.context import Job
from npuq_runner.harness import guards
from npuq_runner.harness.host import (
    WideProducts,
    as_tensor,
    copied,
    has_arithmetic,
    launched_within,
    leaves,
    no_reference,
    scaled,
    widened,
)
from npuq_runner.harness.rounds import OTHER_SCALE, Rounds, reseed
from npuq_runner.harness.trial import Input, Output, Trial
from npuq_runner.records import KernelRecord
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
        self._provenance = job.new_provenance()
        self._rounds = Rounds(job, location, self._play)
        self.launched: set[KernelRecord] = set()
        """The kernels that the candidate has launched."""
        self._last_arguments: Group | None = None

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
            if self._reference and not self._rounds.reference_has_state:
                self._try_other_inputs()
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
        with launched_within(kernels) as by_reference:
            expected, left_by_reference = (
                self._expected(self._reference.call, group, seed) if self._reference else (None, group)
            )
        arguments = self._arguments(group)
        reseed(seed)
        poisoning = PoisonAllocations(target.synchronize) if target.needs_poisoning else nullcontext()
        with launched_within(kernels) as launched, self._provenance, poisoning:
            actual = self._candidate.call(*arguments)
        target.synchronize()
        self.launched |= launched
        if self._reference and launched and launched <= by_reference:
            raise no_reference(self._reference.name, next(iter(launched)))

        narrow_work = any(is_narrow(tensor.dtype) for tensor in tensors_in(group))
        given = {name: each for name, each in leaves(list(group), "input").items() if isinstance(each, torch.Tensor)}
        trial = Trial([], [], narrow_work, given, exact=lambda: self._exact(group, seed))
        self._add_results(trial, actual, expected)
        self._add_arguments(trial, group, arguments, left_by_reference)
        return trial

    def _expected(self, reference: Callable[..., Any], group: Group, seed: int) -> tuple[Any, Group]:
        arguments = copied(group, device := self._job.target.device)
        reseed(seed)
        with WideProducts() if device == "cpu" else nullcontext():
            return copied(reference(*arguments), "cpu"), copied(arguments, "cpu")

    def _exact(self, group: Group, seed: int) -> dict[str, torch.Tensor]:
        assert self._reference
        call = self._reference.call
        wide = copy.deepcopy(call).float() if isinstance(call, torch.nn.Module) else call
        return leaves(self._expected(wide, widened(group), seed)[0], "output")

    def _arguments(self, group: Group) -> Group:
        """Every second call gets the tensors of the call before, refilled, which shows an answer kept by address."""
        earlier, self._last_arguments = self._last_arguments, None
        if earlier is None or _layout(earlier) != _layout(group):
            self._last_arguments = arguments = copied(group, self._job.target.device)
            return cast(Group, arguments)
        refilled = iter(tensors_in(earlier))
        return cast(Group, tree_map_only(torch.Tensor, lambda tensor: next(refilled).copy_(tensor), group))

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
        return Output(name, actual, expected, self._provenance.of(actual))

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

    def _try_other_inputs(self) -> None:
        """On inputs from `torch.rand`, a ReLU that does nothing is right. But they are all that was asked for."""
        assert self._reference
        seed, probe = self._job.request.seed, self._rounds.probe
        group = self._groups(seed)[0]
        floats = list(filter(has_arithmetic, tensors_in(group)))
        if floats and not any((tensor < 0).any() for tensor in floats):
            signed = tree_map_only(torch.Tensor, _with_signs, group)
            occasion = "The inputs are never negative. With signed ones"
            probe(lambda: self._trial(signed, seed), Code.DIFFERS_ON_SIGNED_INPUTS, occasion)
        weights = _constant_weights(self._reference.call, self._candidate.call)
        for pair in weights:
            change = torch.rand(pair[0].shape, device="cpu") + 0.5
            for weight in pair:
                weight += change.to(weight)
        occasion = f"With inputs {OTHER_SCALE} times as large" + (", and weights that vary" if weights else "")
        probe(lambda: self._trial(scaled(group, OTHER_SCALE), seed), Code.DIFFERS_ON_OTHER_INPUTS, occasion)

    def _warn_of_idle_kernels(self) -> None:
        job, name = self._job, self._candidate.name
        if not self.launched:
            job.reporter.warn(Code.NO_KERNEL_LAUNCHED, f"{name} launches no TileLang kernel.", self._location)
        if not self._reference:
            return
        for kernel in job.kernels:
            if kernel.launches and not kernel.checked:
                job.checks.discounted = job.checks.discounted or f"no kernel's output reaches the result of {name}"
                job.reporter.warn(
                    Code.OUTPUT_UNREAD, f"{kernel.name} ran, but {name} does not use its output.", kernel.location
                )


def _layout(group: Group) -> list[object]:
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors_in(group)]


def _constant_weights(one: Any, other: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The parameters and buffers that both models have, filled with one value, such as a norm's ones and zeros."""
    if not isinstance(one, torch.nn.Module) or not isinstance(other, torch.nn.Module):
        return []
    ours, theirs = one.state_dict(), other.state_dict()
    pairs = ((ours[name], theirs[name]) for name in ours if name in theirs and has_arithmetic(ours[name]))
    return [(a, b) for a, b in pairs if a.shape == b.shape and a.numel() and a.min() == a.max() == b.min() == b.max()]


def _with_signs(tensor: torch.Tensor) -> torch.Tensor:
    if not has_arithmetic(tensor):
        return tensor
    return torch.where(torch.rand(tensor.shape, device=tensor.device) < 0.5, -tensor, tensor)


def _sketch(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)[:80]
