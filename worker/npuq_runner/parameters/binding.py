"""The job's parameters, and which of them have reached something."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.wording import alternatives, listed


def fitting(parameter: str, names: Collection[str]) -> list[str]:
    """The exact name if it is there, else those that differ only in case or dashes. Never a prefix."""
    if parameter in names:
        return [parameter]
    return [name for name in dict.fromkeys(names) if _loosely(name) == _loosely(parameter)]


def _loosely(name: str) -> str:
    return name.lower().replace("-", "_")


def like(default: Any, value: Any) -> Any:
    """A JSON value in the type of the value that it replaces, where JSON cannot spell that type."""
    if isinstance(default, torch.dtype) and isinstance(value, str):
        dtype = getattr(torch, value.removeprefix("torch."), None)
        if not isinstance(dtype, torch.dtype):
            raise Invalid(Code.BAD_PARAMETER, f"{value!r} is not a torch dtype.")
        return dtype
    if type(default) is tuple and isinstance(value, list):
        return tuple(value)
    if type(default) in (float, str) and type(value) in (int, float):
        return type(default)(value)
    if isinstance(default, bool) and value in ("True", "False"):
        return bool(value == "True")
    if type(default) in (int, float, bool) and isinstance(value, str):
        raise Invalid(Code.BAD_PARAMETER, f"The text {value!r} cannot take the place of {default!r}.")
    return value


class Parameters:
    def __init__(self, values: Mapping[str, Any], are_optional: bool = False) -> None:
        self.values, self._are_optional = dict(values), are_optional
        self._reached: set[str] = set()
        self.offered: list[str] = []

    @property
    def unreached(self) -> list[str]:
        return [parameter for parameter in self.values if parameter not in self._reached]

    def imply(self, values: Mapping[str, Any]) -> None:
        """Add parameters that the job did not name. Its own come first, and these need reach nothing."""
        implied = {name: value for name, value in values.items() if not fitting(name, self.values)}
        self.values |= implied
        self._reached.update(implied)

    def carry_over(self, reached: Iterable[str], offered: Iterable[str]) -> None:
        """Take in what an earlier run of the job found."""
        self._reached.update(reached)
        self.offer(offered)

    def offer(self, names: Iterable[str]) -> None:
        """Note names that a parameter could reach, for the message about one that reaches nothing."""
        self.offered += names

    def match(self, names: Collection[str], among: Iterable[str]) -> dict[str, str]:
        """For each of the names that one of these parameters fits, that parameter."""
        self.offer(names)
        matches: dict[str, str] = {}
        for parameter in among:
            fits = fitting(parameter, names)
            if len(fits) > 1:
                raise Invalid(Code.AMBIGUOUS_PARAMETER, f"The parameter {parameter} could mean any of {listed(fits)}.")
            if fits and fits[0] != parameter and fits[0] in self.values:
                continue  # Another parameter has that very name.
            if fits and matches.setdefault(fits[0], parameter) != parameter:
                message = f"The parameters {matches[fits[0]]} and {parameter} both set {fits[0]}."
                raise Invalid(Code.AMBIGUOUS_PARAMETER, message)
        return matches

    def take(self, parameter: str) -> Any:
        self._reached.add(parameter)
        return self.values[parameter]

    def bind(self, names: Collection[str], among: Iterable[str]) -> dict[str, Any]:
        return {name: self.take(parameter) for name, parameter in self.match(names, among).items()}

    def refuse_strangers(self) -> None:
        """End the job if a parameter fits none of the names offered so far."""
        self.refuse_unreached([parameter for parameter in self.values if fitting(parameter, self.offered)])

    def refuse_unreached(self, awaited: Collection[str] = ()) -> None:
        """End the job if a parameter has reached nothing, unless it is among those still awaited somewhere."""
        lost = [parameter for parameter in self.unreached if parameter not in awaited]
        if not lost or self._are_optional:
            return
        if twins := [each for each in self.values if each not in lost and fitting(lost[0], [each])]:
            why = f"The parameter {twins[0]} sets that name already."
        elif all(fitting(parameter, self.offered) for parameter in lost):
            why = "The code that would take it did not run."
        else:
            why = alternatives(lost[0], self.offered)
        subject = f"parameter {lost[0]} reaches" if len(lost) == 1 else f"parameters {listed(lost)} reach"
        raise Invalid(Code.UNKNOWN_PARAMETER, f"The {subject} nothing. {why}")
