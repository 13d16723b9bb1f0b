"""A job's options as the words of a command line, and back."""

from collections.abc import Mapping
from typing import Any

from npuq.errors import InvalidJob
from npuq.models.request import Options
from npuq.params import parse_assignments

_NAMES = {
    f"--{name.replace('_', '-')}": name for name in Options.model_fields if name not in ("args", "points", "ancestors")
}
TAKES_VALUE = {flag: Options.model_fields[name].annotation is not bool for flag, name in _NAMES.items()}


def to_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for flag, name in _NAMES.items():
        value = options.get(name, [])
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            words += [flag] if item is True else [flag, str(item)]
    return words


def from_words(words: list[str]) -> dict[str, Any]:
    given: dict[str, list[str]] = {}
    rest = words[::-1]
    while rest:
        flag, has_value, value = rest.pop().partition("=")
        if flag not in _NAMES:
            raise InvalidJob(f"`{flag[:80]}` is not an option of a job.")
        if TAKES_VALUE[flag] and not (has_value or rest):
            raise InvalidJob(f"`{flag}` needs a value.")
        given.setdefault(flag, []).append(value if has_value else rest.pop() if TAKES_VALUE[flag] else "true")
    return {_NAMES[flag]: _gather(flag, values) for flag, values in given.items()}


def _gather(flag: str, values: list[str]) -> Any:
    default = Options.model_fields[_NAMES[flag]].default
    if isinstance(default, dict):
        return parse_assignments(values, str, f"{flag} NAME=VALUE")
    return values if isinstance(default, list) else values[-1]
