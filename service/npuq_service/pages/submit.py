"""Submitting from the browser."""

import re
from collections.abc import Mapping
from typing import get_args

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, HTTPException, NotFound, UnprocessableEntity

from npuq.errors import InvalidJob, NpuqError
from npuq.models.job import Result
from npuq.models.request import DeviceName, Submission, SweepSubmission
from npuq_pool.errors import Missing
from npuq_pool.plan import limits_of
from npuq_service.api import access, bodies
from npuq_service.api.context import service
from npuq_service.api.problems import problem_of
from npuq_service.pages import fields
from npuq_service.pages.draft import Draft
from npuq_service.pages.examples import examples
from npuq_service.pages.marks import cause_of, marks_of, worst_first
from npuq_service.pages.once import submit_once
from npuq_service.pages.reruns import follow, request_of
from npuq_service.pages.wording import prose

routes = Blueprint("submit", __name__)

_MOST_MARKS = 200


@routes.get("/submit")
def form() -> str:
    if not access.may_submit():
        raise Forbidden("This sign-in is read-only: it can read jobs, and cannot submit one.")
    origin = {name: request.args.get(name, "") for name in ("job", "example")}
    if not (start := _starting_point(origin)):
        return _render(Draft([]), {})
    earlier = access.jobs().get(origin["job"]) if origin["job"] else None
    return _render(Draft(start.files, start.path), fields.as_text(start) | origin, earlier=earlier)


@routes.post("/submit")
def submit() -> ResponseReturnValue:
    """The page's script stays on the form, so it gets only the next address, or the refusal."""
    typed, draft, is_script = request.form.to_dict(), Draft([]), "Npuq-Script" in request.headers
    try:
        try:
            draft = Draft(start.files if (start := _starting_point(typed)) else [])
        except Missing:
            del typed["job"]
            raise NotFound("The earlier job is gone. Only the files shown here are left to submit.") from None
        finally:
            draft.apply(request.form, bodies.uploaded_files(), service.settings.max_bundle_bytes)
        submission = _submission_of(draft, typed)
        if start:
            follow(start, submission)
        moved = submit_once(submission)
        return {"location": moved.location} if is_script else moved
    except (HTTPException, NpuqError) as error:  # what was typed or uploaded stays in the form
        problem = problem_of(error)
        detail = re.sub(r"--device (\w+)", r"the device \1", problem.detail)
        if is_script:
            return {"refusal": prose(detail), "has_origin": "job" in typed}
        # Back can show the answer to a POST only from the browser's cache.
        return _render(draft, typed, detail), problem.status, {"Cache-Control": "private, max-age=0"}


def _render(draft: Draft, typed: dict[str, str], error: str | None = None, earlier: Result | None = None) -> str:
    marks = [each for each in marks_of(earlier) if each.file in draft.files] if earlier else []
    errors = [each for each in worst_first(earlier) if each.severity == "error"] if earlier else []
    blamed = marks[0].file if marks else None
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
        errors=[*filter(None, [earlier and cause_of(earlier)]), *errors],
        marks=[each.model_dump(include={"file", "line", "severity", "message"}) for each in marks[:_MOST_MARKS]],
        devices=get_args(DeviceName),
        has_options=any(typed.get(name) for name in fields.MORE_OPTIONS),
        examples=examples(),
        limits=limits_of(service.settings),
    )


def _starting_point(origin: Mapping[str, str]) -> Submission | None:
    if origin.get("job"):
        return request_of(origin["job"])
    if name := origin.get("example"):
        if name not in examples():
            raise NotFound(f"There is no example {name[:80]!r}.")
        return examples()[name].submission()
    return None


def _submission_of(draft: Draft, typed: dict[str, str]) -> Submission:
    if draft.objections:
        raise UnprocessableEntity(" ".join(draft.objections[:3]))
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
