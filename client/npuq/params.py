"""Parameters as people type them."""

import json
import math
from collections.abc import Mapping

from pydantic import JsonValue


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
