"""Parameters as people type them."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import JsonValue

from npuq.errors import InvalidJob

Value = TypeVar("Value")
_OPTION = re.compile(r"--?[^\d.]")


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def parse_value(text: str) -> JsonValue:
    """Read a value as JSON, else as text. `NaN` and `1e999` are not JSON, so they stay text."""
    try:
        value: JsonValue = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return text
    return value


def parse_values(text: str) -> list[JsonValue]:
    """Read `V1,V2`. A comma within a JSON value, as in `[1,2],[3,4]`, does not split it."""
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(part.strip()) for part in text.split(",")]


def format_value(value: JsonValue) -> str:
    """The inverse of `parse_value`."""
    if isinstance(value, str) and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def format_params(params: Mapping[str, JsonValue]) -> str:
    return " ".join(f"{name}={format_value(value)}" for name, value in params.items())


def expand_parameters(args: list[str], takes_value: Mapping[str, bool]) -> tuple[list[str], list[str]]:
    """Rewrite each `--name value` that is not one of npuq's own as `-p name=value`; split off what follows `--`."""
    rewritten: list[str] = []
    rest = list(args)
    while rest and (word := rest.pop(0)) != "--":
        name, has_value, value = word.partition("=")
        if name in takes_value or not word.startswith("--"):
            rewritten.append(word)
            if takes_value.get(word) and rest:
                rewritten.append(rest.pop(0))
        else:
            if not has_value:
                value = rest.pop(0) if rest and not _OPTION.match(rest[0]) else "true"
            rewritten += ["-p", f"{name[2:]}={value}"]
    return rewritten, rest


def parse_assignments(words: list[str] | None, parse: Callable[[str], Value], form: str) -> dict[str, Value]:
    assigned: dict[str, Value] = {}
    for word in words or []:
        name, has_value, value = word.partition("=")
        if not (name and has_value):
            raise InvalidJob(f"Expected {form}, not `{word}`.")
        if name in assigned:
            advice = f" To try several values, use --sweep {name}=V1,V2." * form.startswith("-p")
            raise InvalidJob(f"{name} is given twice.{advice}")
        assigned[name] = parse(value)
    return assigned


def parse_duration(text: str) -> float:
    """In seconds."""
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([smhdw])", text.strip().lower())):
        raise InvalidJob(f"Expected a span such as 30m, 12h, 7d or 2w, not `{text}`.")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}[found[2]]
