"""Reading a submission from a request, and no more of the request than the limits allow."""

import codecs
from typing import Any, TypeVar

from flask import request
from pydantic import ValidationError
from pydantic_core import from_json, to_json
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, UnprocessableEntity

from npuq.formatting import size
from npuq.models.request import MAX_DESCRIPTION_BYTES, MAX_PATH_BYTES, Request, Submission, explain
from npuq.params import parse_value
from npuq_pool.settings import Settings
from npuq_service.api.context import service

Body = TypeVar("Body", bound=Request)


def max_body_bytes(settings: Settings) -> int:
    """Enough for the largest bundle in base64, with its paths and parameters."""
    per_file = MAX_PATH_BYTES + 256
    return settings.max_bundle_bytes * 4 // 3 + settings.max_bundle_files * per_file + 2 * MAX_DESCRIPTION_BYTES


def request_too_large() -> RequestEntityTooLarge:
    settings = service.settings
    return RequestEntityTooLarge(
        f"The request is over the limit for a job: {size(settings.max_bundle_bytes)} (NPUQ_MAX_BUNDLE_BYTES) "
        f"in {settings.max_bundle_files:,} files (NPUQ_MAX_BUNDLE_FILES)."
    )


def read_json(model: type[Body]) -> Body:
    body = request.get_data(cache=False)
    if len(body) == request.max_content_length:  # A body that states no length is cut there.
        raise request_too_large()
    document = _parse(body, "The body")
    if not isinstance(document, dict):
        raise UnprocessableEntity("The body must be a JSON object.")
    return validate(model, document)


def read_form() -> Submission:
    """Each `file` is a file, of which the first is run; `options` is JSON; any other field is a parameter."""
    uploads = uploaded_files()
    if not uploads:
        raise UnprocessableEntity("The form has no file. Send one with `curl -F file=@kernel.py`.")
    if strays := sorted(request.files.keys() - {"file"}):
        raise UnprocessableEntity(f"The field {strays[0]!r} holds a file. Send each file in a field named `file`.")
    if repeated := [name for name, values in request.form.lists() if len(values) > 1]:
        raise UnprocessableEntity(f"The field {repeated[0]!r} is given more than once.")
    if "file" in request.form:
        raise UnprocessableEntity("A field named `file` holds text. Put `@` before the file's name.")
    document = {
        "path": uploads[0]["path"],
        "files": uploads,
        "params": {name: parse_value(text) for name, text in request.form.items() if name != "options"},
        "options": _parse(request.form.get("options", "{}").encode(), "The field `options`"),
    }
    return validate(Submission, document)


def uploaded_files() -> list[dict[str, Any]]:
    return [{"path": part.filename, "content": part.read()} for part in request.files.getlist("file") if part]


def validate(model: type[Body], document: dict[str, Any]) -> Body:
    # Checking each of a million items would take long, so sizes come first.
    files = document.get("files")
    if isinstance(files, list) and len(files) > service.settings.max_bundle_files:
        raise request_too_large()
    description = {name: value for name, value in document.items() if name not in ("source", "files")}
    if len(to_json(description)) > MAX_DESCRIPTION_BYTES:
        raise RequestEntityTooLarge(
            f"Parameters and options are over the limit of {MAX_DESCRIPTION_BYTES // 1024} KiB. Put data in files."
        )
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise UnprocessableEntity(explain(error)) from error


def _parse(text: bytes, what: str) -> Any:
    try:
        return from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise BadRequest(f"{what} is not valid JSON: {error}.") from error
