"""Submitting from the browser."""

from collections.abc import Mapping
from typing import get_args

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, NotFound, UnprocessableEntity

from npuq.errors import InvalidJob, NpuqError
from npuq.models.job import Result
from npuq.models.request import DeviceName, Submission, SweepSubmission
from npuq_pool.errors import Missing
from npuq_service.api import access, bodies
from npuq_service.api.problems import problem_of
from npuq_service.pages import fields
from npuq_service.pages.draft import Draft
from npuq_service.pages.examples import examples
from npuq_service.pages.job import worst_first
from npuq_service.pages.once import submit_once

routes = Blueprint("submit", __name__)


@routes.get("/submit")
def form() -> str:
    origin = {name: request.args.get(name, "") for name in ("job", "example")}
    if not (start := _starting_point(origin)):
        return _render(Draft([]), {})
    earlier = access.jobs().get(origin["job"]) if origin["job"] else None
    return _render(Draft(start.files, start.path), fields.as_text(start) | origin, earlier=earlier)


@routes.post("/submit")
def submit() -> ResponseReturnValue:
    typed, draft = request.form.to_dict(), Draft([])
    try:
        try:
            draft = Draft(start.files if (start := _starting_point(typed)) else [])
        except Missing:
            del typed["job"]
            raise NotFound("The earlier job is gone. Only the files shown here are left to submit.") from None
        finally:
            draft.apply(request.form, bodies.uploaded_files())
        return submit_once(_submission_of(draft, typed))
    except (HTTPException, NpuqError) as error:  # what was typed or uploaded stays in the form
        problem = problem_of(error)
        return _render(draft, typed, problem.detail), problem.status


def _render(draft: Draft, typed: dict[str, str], error: str | None = None, earlier: Result | None = None) -> str:
    errors = [each for each in worst_first(earlier) if each.severity == "error"] if earlier else []
    blamed = next((each.file for each in errors if each.file in draft.files), None)
    source_name, source = draft.source(blamed)
    return render_template(
        "submit.html",
        typed=typed | {"path": draft.path},
        labels=fields.LABELS,
        source_name=source_name,
        source=source,
        attachments=draft.attachments(source_name, blamed),
        removed=draft.removed(),
        error=error,
        earlier=earlier,
        errors=errors,
        devices=get_args(DeviceName),
        has_options=any(typed.get(name) for name in fields.MORE_OPTIONS),
        examples=examples(),
    )


def _starting_point(origin: Mapping[str, str]) -> Submission | None:
    if origin.get("job"):
        return access.jobs().submission(origin["job"])
    if name := origin.get("example"):
        if name not in examples():
            raise NotFound(f"There is no example {name[:80]!r}.")
        return examples()[name].submission()
    return None


def _submission_of(draft: Draft, typed: dict[str, str]) -> Submission:
    if draft.files and not draft.has_something_to_run():
        problem = f"There is no file {draft.path[:80]!r}." if draft.path else "It is not clear which file to run."
        raise UnprocessableEntity(f"{problem} Name one under File to run: {', '.join(sorted(draft.files)[:10])}.")
    if not draft.has_something_to_run():
        raise UnprocessableEntity("There is nothing to run. Paste a file under Source, or upload one.")
    try:
        document = fields.as_document(typed) | {"path": draft.path, "files": draft.documents()}
        return bodies.validate(SweepSubmission if "axes" in document else Submission, document)
    except InvalidJob as error:
        raise UnprocessableEntity(str(error)) from error
    except UnprocessableEntity as error:
        raise UnprocessableEntity(fields.in_the_forms_words(str(error.description))) from error
