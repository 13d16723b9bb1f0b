"""Submitting from the browser."""

import io
import json
import shlex
import tokenize
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import JsonValue
from werkzeug.exceptions import HTTPException, NotFound, UnprocessableEntity

from npuq.errors import InvalidJob, NpuqError
from npuq.models.request import DeviceName, Submission, SweepSubmission
from npuq.params import format_value, parse_assignments, parse_value, parse_values
from npuq_service.api import access, bodies
from npuq_service.api.context import service
from npuq_service.api.problems import problem_of
from npuq_service.pages.code import decode
from npuq_service.pages.examples import examples

routes = Blueprint("submit", __name__)

Value = TypeVar("Value")

_MORE_OPTIONS = ("entry", "kernel", "reference", "output", "model", "timeout", "pytest", "compile_only", "profile")


@routes.get("/submit")
def form() -> str:
    origin = {name: request.args.get(name, "") for name in ("job", "example")}
    start = _starting_point(origin)
    return _render(_draft_of(start) | origin if start else {})


@routes.post("/submit")
def submit() -> ResponseReturnValue:
    draft, jobs, user = request.form.to_dict(), service.store.jobs, access.caller().user
    try:
        submission = _submission_of(draft)
        if isinstance(submission, SweepSubmission):
            return redirect(url_for("lists.sweep", id=jobs.sweep(user, submission)[0].sweep), 303)
        return redirect(url_for("job.show", id=jobs.submit(user, submission).id), 303)
    except (HTTPException, NpuqError) as error:  # what was typed stays in the form
        problem = problem_of(error)
        return _render(draft, problem.detail), problem.status


def _render(draft: dict[str, str], error: str | None = None) -> str:
    return render_template(
        "submit.html",
        draft=draft,
        error=error,
        devices=get_args(DeviceName),
        has_options=any(draft.get(name) for name in _MORE_OPTIONS),
        examples=examples(),
    )


def _starting_point(fields: Mapping[str, str]) -> Submission | None:
    """An earlier job or an example. Its other files and options go along with what the form shows."""
    if fields.get("job"):
        return service.store.jobs.submission(fields["job"])
    if name := fields.get("example"):
        if name not in examples():
            raise NotFound(f"There is no example {name[:80]!r}.")
        return examples()[name].submission()
    return None


def _draft_of(start: Submission) -> dict[str, str]:
    source = next((file.content for file in start.files if file.path == start.path), b"")
    axes = start.axes if isinstance(start, SweepSubmission) else {}
    options = start.options.model_dump(mode="json", exclude_defaults=True)
    return {name: " ".join(value) if isinstance(value, list) else str(value) for name, value in options.items()} | {
        "path": start.path,
        "source": decode(start.path, source),
        "params": " ".join(f"{shlex.quote(name)}={_typed(value)}" for name, value in start.params.items()),
        "sweep": " ".join(f"{name}={','.join(map(_typed, values))}" for name, values in axes.items()),
    }


def _typed(value: JsonValue) -> str:
    text = format_value(value)
    return shlex.quote(text if text.isprintable() else json.dumps(value))  # a field holds one line


def _submission_of(draft: dict[str, str]) -> Submission:
    start = _starting_point(draft)
    files = {file.path: dict(file) for file in start.files} if start else {}
    path, uploads = draft.get("path", "").strip(), bodies.uploaded_files()
    files |= {upload["path"]: upload for upload in uploads}
    if uploads:
        path = path if any(upload["path"] == path for upload in uploads) else uploads[0]["path"]
    elif draft.get("source", "").strip():
        path = path or "kernel.py"
        files[path] = files.get(path, {}) | {"path": path, "content": _encode(draft["source"])}
    elif not start:
        raise UnprocessableEntity("There is nothing to run. Paste a file, or upload one.")

    shown = ("device", *_MORE_OPTIONS)
    options: dict[str, Any] = start.options.model_dump(exclude=set(shown)) if start else {}
    options |= {name: value for name in shown if (value := draft.get(name, "").strip())}
    options["output"] = options.get("output", "").split()
    params = _assignments(draft.get("params", ""), parse_value, "NAME=VALUE")
    document = {"path": path, "files": list(files.values()), "params": params, "options": options}
    if axes := _assignments(draft.get("sweep", ""), parse_values, "NAME=V1,V2"):
        return bodies.validate(SweepSubmission, document | {"axes": axes})
    return bodies.validate(Submission, document)


def _assignments(text: str, parse: Callable[[str], Value], form: str) -> dict[str, Value]:
    try:
        return parse_assignments(shlex.split(text), parse, form)
    except InvalidJob as error:
        raise UnprocessableEntity(str(error)) from error
    except ValueError as error:
        raise UnprocessableEntity(f"{error} in `{text[:200]}`.") from error


def _encode(source: str) -> bytes:
    """With the line ends that were typed, and in the encoding that the text declares."""
    source = source.replace("\r\n", "\n")
    try:
        return source.encode(tokenize.detect_encoding(io.BytesIO(source.encode()).readline)[0])
    except (SyntaxError, UnicodeError, LookupError):
        return source.encode()  # the job reports what Python makes of it
