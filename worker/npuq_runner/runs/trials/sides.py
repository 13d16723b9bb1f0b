"""Sets what a function on tensors gave beside what its reference gives."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.utils._pytree import tree_map_only

from npuq_base.findings import Code
from npuq_runner.checks.log import Check
from npuq_runner.checks.provenance import tensors_in
from npuq_runner.checks.taint import CLEAN, Taint
from npuq_runner.compare.tolerances import is_narrow
from npuq_runner.runs.trials import guards
from npuq_runner.runs.trials.host import WideProducts, as_tensor, copied, has_arithmetic, leaves, widened
from npuq_runner.runs.trials.rounds import reseed
from npuq_runner.runs.trials.trial import Input, Output, Trial
from npuq_runner.wording import listed

Group = Sequence[Any]
"""The arguments of one call."""


@dataclass(frozen=True)
class Answer:
    results: Mapping[str, Any]
    arguments: Mapping[str, Any]
    """As the call left them. One that is missing is unchanged."""

    @classmethod
    def of(cls, result: Any, arguments: Group) -> "Answer":
        return cls(leaves(result, "output"), leaves(list(arguments), "input"))


@dataclass(frozen=True)
class Side:
    name: str
    call: Callable[..., Any]
    device: str

    def expect(self, group: Group, seed: int, around: Any = None) -> Answer:
        """As a reference: on its own copies, and with its answer off the device."""
        arguments = copied(group, self.device)
        reseed(seed)
        with WideProducts() if self.device == "cpu" else nullcontext(), around or nullcontext():
            result = self.call(*arguments)
        return Answer.of(copied(result, "cpu"), copied(arguments, "cpu"))

    def exact(self, group: Group, seed: int) -> dict[str, torch.Tensor]:
        wide = copy.deepcopy(self.call).float() if isinstance(self.call, torch.nn.Module) else self.call
        return dict(Side(self.name, wide, self.device).expect(widened(group), seed).results)


class Arguments:
    """Every second call gets the tensors of the call before, refilled, which shows an answer kept by address."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._last: Group | None = None

    def of(self, group: Group) -> Group:
        earlier, self._last = self._last, None
        if earlier is None or _layout(earlier) != _layout(group):
            self._last = arguments = copied(group, self._device)
            return cast(Group, arguments)
        refilled = iter(tensors_in(earlier))
        return cast(Group, tree_map_only(torch.Tensor, lambda tensor: next(refilled).copy_(tensor), group))


def trial_of(
    name: str,
    group: Group,
    actual: Answer,
    expected: Answer | None,
    exact: Callable[[], dict[str, torch.Tensor]] | None,
    taint_of: Callable[[Any], Taint] = lambda value: CLEAN,
) -> Trial:
    given = {each: value for each, value in leaves(list(group), "input").items() if isinstance(value, torch.Tensor)}
    trial = Trial([], [], any(is_narrow(tensor.dtype) for tensor in given.values()), given, exact=exact)
    results = actual.results
    wanted = expected.results if expected else dict.fromkeys(results)
    if len(results) == len(wanted) == 1:  # A result alone, or in a list of one, is the same result.
        wanted = dict(zip(results, wanted.values(), strict=True))
    if results.keys() != wanted.keys():
        remark = f"It returns {listed(results) or 'nothing'}, and the reference {listed(wanted) or 'nothing'}."
        trial.faults.append(Check(False, name, remark=remark, code=Code.WRONG_OUTPUTS))
        return trial
    for each, value in results.items():
        tensor, other = as_tensor(value), as_tensor(wanted[each])
        if tensor is not None and (other is not None or not expected):
            trial.outputs.append(Output(each, tensor, other, taint_of(tensor)))
        elif expected and (tensor is not None or other is not None or plain(value) != plain(wanted[each])):
            remark = f"It is {_sketch(value)}, and the reference's is {_sketch(wanted[each])}."
            trial.faults.append(Check(False, each, remark=remark, code=Code.WRONG_OUTPUTS))

    # An argument may change only as the reference changes it. If nothing is returned, it has to.
    returns_nothing = not trial.outputs
    for each, before in given.items():
        ours, theirs = actual.arguments.get(each, before), expected.arguments[each] if expected else before
        in_place = guards.check_unchanged(Input(each, before, theirs))
        if in_place and (returns_nothing or guards.check_unchanged(Input(each, before, ours))):
            trial.outputs.append(Output(each, ours, theirs, taint_of(ours)))
        elif ours is not before and (expected or not returns_nothing):
            trial.inputs.append(Input(each, before, ours))
    return trial


def plain(value: Any) -> Any:
    """What stands for a result that is no tensor, in a form that another run can read."""
    return value if value is None or type(value) is str else repr(value)


def with_signs(group: Group) -> Group | None:
    """None if it has negative values already, or no floats. On those of `torch.rand`, a ReLU may do nothing."""

    def signed(tensor: torch.Tensor) -> torch.Tensor:
        if not has_arithmetic(tensor):
            return tensor
        return torch.where(torch.rand(tensor.shape, device=tensor.device) < 0.5, -tensor, tensor)

    floats = list(filter(has_arithmetic, tensors_in(group)))
    return tree_map_only(torch.Tensor, signed, group) if floats and not any((e < 0).any() for e in floats) else None


def _layout(group: Group) -> list[object]:
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors_in(group)]


def _sketch(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)[:80]
