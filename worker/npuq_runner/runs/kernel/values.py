"""The named values of a kernel job: the kernel's arguments and sizes, which its reference may ask for too."""

import inspect
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

import torch

from npuq_runner.parameters.binding import Parameters, fitting
from npuq_runner.runs.routing import arguments_for, named_parameters, require

_SETTINGS = (bool, int, float, str, tuple, torch.dtype)


class Values:
    def __init__(self, parameters: Parameters, module: ModuleType) -> None:
        self.known: dict[str, Any] = {}
        """What the kernel was built or is launched with, its defaults included."""
        self._parameters = parameters
        self._constants = {name: value for name, value in vars(module).items() if isinstance(value, _SETTINGS)}

    def given(self, names: Collection[str]) -> dict[str, Any]:
        """Values for these names: from the job's parameters, else from what the kernel has by that name."""
        fits = {name: fitting(name, self.known) for name in names}
        earlier = {name: self.known[found[0]] for name, found in fits.items() if len(found) == 1}
        return earlier | self._parameters.bind(names, self._parameters.values)

    def could_give(self, name: str) -> bool:
        return bool(fitting(name, [*self.known, *self._parameters.values]))

    def needed(self, owner: str, names: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
        """The same, but for names that must have a value, which a top-level constant of that very name may give."""
        values = {name: self._constants[name] for name in names if name in self._constants}
        values |= self.given([*names, *optional])
        if missing := [name for name in names if name not in values]:
            self._parameters.refuse_strangers()  # A misspelling is the likeliest cause.
            require(owner, missing)
        return values

    def arguments(self, owner: str, wanted: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
        required = [name for name, parameter in wanted.items() if parameter.default is parameter.empty]
        return arguments_for(wanted, self.needed(owner, required, wanted))

    def call(self, function: Callable[..., Any]) -> Any:
        return function(**self.arguments(function.__name__, named_parameters(inspect.signature(function))))
