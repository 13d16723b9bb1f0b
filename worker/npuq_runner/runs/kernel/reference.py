"""The function that says what a kernel should compute. It takes the inputs in order, and scalars by name."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.parameters.binding import fitting
from npuq_runner.runs.kernel.roles import Roles
from npuq_runner.runs.kernel.values import Values
from npuq_runner.runs.routing import named_parameters
from npuq_runner.runs.trials.host import WideProducts, copied
from npuq_runner.wording import counted, listed

_SCALAR_TYPES = (bool, float, int, "bool", "float", "int")


class Reference:
    def __init__(self, name: str, function: Callable[..., Any], roles: Roles, values: Values) -> None:
        self.name = name
        self._function = function
        signature = inspect.signature(function)
        wanted = named_parameters(signature)
        slots = _tensor_slots(wanted, roles, values)
        usual = len(roles.only_read) + len(roles.updated)
        is_open = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
        required = sum(wanted[slot].default is signature.empty for slot in slots)
        self.inputs = roles.inputs(max(required, usual if is_open else min(usual, len(slots))), slots)
        """The kernel's tensors that it takes."""
        self._slots = slots[: len(self.inputs)]
        left_out = [each for each in roles.only_read if each not in self.inputs]
        if left_out and not all(fitting(each, slots) for each in self.inputs):
            takes = counted(len(self.inputs), "tensor")
            raise Invalid(Code.BAD_REFERENCE, f"{name} takes {takes}, and the kernel reads {listed(roles.only_read)}.")
        self._scalars = values.arguments(name, {each: wanted[each] for each in wanted if each not in self._slots})
        self._leading = [each for each in wanted if wanted[each].kind is not wanted[each].KEYWORD_ONLY]
        self._defaults = {each: parameter.default for each, parameter in wanted.items()}

    def bound(self, tensors: Mapping[str, torch.Tensor], scalars: Mapping[str, Any]) -> Callable[[], Any]:
        """`scalars` are those of this launch, which `make_inputs` may draw anew each time."""
        inputs = [tensors[name] for name in self.inputs]
        drawn = {name: value for each, value in scalars.items() for name in fitting(each, self._scalars)}
        arguments = self._defaults | self._scalars | drawn | dict(zip(self._slots, inputs, strict=False))
        positional = [arguments.pop(name) for name in self._leading]
        return partial(self._function, *positional, *inputs[len(self._slots) :], **arguments)

    def run(
        self, contents: Mapping[str, torch.Tensor], scalars: Mapping[str, Any], device: str
    ) -> tuple[Any, dict[str, torch.Tensor]]:
        """Its result, and its copies of the inputs as it left them."""
        inputs = {name: contents[name] for name in self.inputs}
        try:
            tensors = copied(inputs, "cpu")
            with WideProducts():
                return self.bound(tensors, scalars)(), tensors
        except (RuntimeError, TypeError):  # It may make tensors on the device, or use an operator that only that has.
            if device == "cpu":
                raise
        tensors = copied(inputs, device)
        return copied(self.bound(tensors, scalars)(), "cpu"), copied(tensors, "cpu")


def _tensor_slots(wanted: Mapping[str, inspect.Parameter], roles: Roles, values: Values) -> list[str]:
    """The function's parameters that could be for tensors."""
    possible = [
        name
        for name, each in wanted.items()
        if each.kind is not each.KEYWORD_ONLY
        and (each.default is each.empty or each.default is None)
        and each.annotation not in _SCALAR_TYPES
    ]
    slots = [name for name in possible if fitting(name, roles.tensors) or not values.could_give(name)]
    # The `b` of `reference(a, b)` is a tensor, even if the kernel has a size `B`.
    shortfall = max(len(roles.only_read) - len(slots), 0)
    slots += [name for name in possible if name not in slots][:shortfall]
    return [name for name in possible if name in slots]
