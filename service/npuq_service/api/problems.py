"""Every refusal and failure, as an `application/problem+json` document (RFC 9457)."""

import logging

from flask import Response, request
from pydantic import BaseModel
from werkzeug.exceptions import HTTPException, MethodNotAllowed, RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from npuq_pool import errors
from npuq_service.api.bodies import request_too_large

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = 1
_STATUSES = {
    errors.Missing: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Rejected: 422,
    errors.OverQuota: 429,
    errors.CommandFailed: 500,
    errors.Unavailable: 503,
}


class Problem(BaseModel):
    """Why a request was not carried out. `detail` is written for a person."""

    title: str
    status: int
    detail: str


def problem_of(error: Exception) -> Problem:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)
    if status:
        detail = str(error)
    elif isinstance(error, HTTPException):
        status, detail = error.code or 500, _describe(error)
    else:
        logger.error("request failed", exc_info=error, extra={"method": request.method, "path": request.path})
        status, detail = 500, "The service failed on this request. Its log has the cause."
    return Problem(title=HTTP_STATUS_CODES[status], status=status, detail=detail)


def _describe(error: HTTPException) -> str:
    if error is request.routing_exception:
        return f"There is no route {request.method} {request.path[:200]}."
    if error.description == RequestEntityTooLarge.description:  # Werkzeug's own words name no limit
        error = request_too_large()
    return error.description or error.name


def headers_of(error: Exception, problem: Problem) -> dict[str, str]:
    if isinstance(error, MethodNotAllowed):
        return {"Allow": ", ".join(sorted(error.valid_methods or ()))}
    if problem.status in (429, 503):
        return {"Retry-After": str(_RETRY_SECONDS)}
    return {"WWW-Authenticate": "Bearer"} if problem.status == 401 else {}


def problem_response(error: Exception) -> Response:
    problem = problem_of(error)
    return Response(problem.model_dump_json(), problem.status, headers_of(error, problem), mimetype=MEDIA_TYPE)
