"""Builds the request for a job or a sweep, and says in plain words what is wrong with it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from npuq.bundle.pack import Limits, pack
from npuq.bundle.source import Submitted
from npuq.errors import InvalidJob
from npuq.models.request import Options, Submission, SweepSubmission, explain


def build_submission(
    path: Submitted,
    options: Options,
    params: Mapping[str, Any],
    axes: Mapping[str, Any] | None,
    limits: Limits,
) -> Submission:
    with plain_errors():
        fields = pack(path, options, limits) | {"params": _as_json(params)}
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
            converted[name] = json.loads(json.dumps(value, allow_nan=False, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidJob(f"The parameter {name} cannot be sent as JSON: {error}") from error
    return converted


def _plain(value: Any) -> Any:
    """Sizes often come as numpy or torch numbers, and axes as ranges."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"it is a {type(value).__name__}")
