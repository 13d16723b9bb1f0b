"""Builds the request for a job or a sweep, and says in plain words what is wrong with it."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from npuq.bundle.pack import Limits, TooLarge, pack
from npuq.bundle.source import Source, Submitted
from npuq.errors import InvalidJob
from npuq.models.request import MAX_DESCRIPTION_BYTES, Options, Submission, SweepSubmission, explain


def build_submission(
    path: Submitted,
    options: Options,
    params: Mapping[str, Any],
    axes: Mapping[str, Any] | None,
    limits: Limits,
    beside: Source | None = None,
) -> Submission:
    if axes is not None and max(len(options.points), 1) * math.prod(map(_length, axes.values())) > limits.sweep_points:
        raise TooLarge(f"The sweep has more than the limit of {limits.sweep_points:,} points (NPUQ_MAX_SWEEP_POINTS).")
    with plain_errors():
        fields = pack(path, options, limits, beside) | {"params": _as_json(params)}
        return Submission(**fields) if axes is None else SweepSubmission(**fields, axes=_as_json(axes))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InvalidJob(explain(error)) from error


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, value in values.items():
        try:
            _require_short(value)
            converted[name] = json.loads(json.dumps(value, allow_nan=False, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidJob(f"The parameter {name} cannot be sent as JSON: {error}") from error
    return converted


def _length(values: Any) -> float:
    try:
        return len(values)
    except OverflowError:
        return math.inf
    except TypeError:
        return 1


def _require_short(value: Any) -> None:
    if max(_length(value), math.prod(getattr(value, "shape", ()))) > MAX_DESCRIPTION_BYTES:
        raise ValueError(f"parameters may take {MAX_DESCRIPTION_BYTES // 1024} KiB; put data in files")


def _plain(value: Any) -> Any:
    """Sizes often come as numpy or torch numbers, and axes as ranges."""
    _require_short(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"it is a {type(value).__name__}")
