"""The Flask application: the API and the pages."""

from flask import Flask, Response, request
from flask.typing import ResponseReturnValue
from werkzeug.routing import BaseConverter

from npuq_service.api import access, events, jobs, metrics, openapi, people, pool
from npuq_service.api.bodies import max_body_bytes
from npuq_service.api.context import Service
from npuq_service.api.problems import problem_response
from npuq_service.pages.site import add_pages, problem_page

_MAX_FORM_FIELDS = 1000
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class _Anything(BaseConverter):
    """A file's path. Werkzeug's own converter stops at a line break."""

    regex = r"[\s\S]+"
    part_isolating = False


def create_app(service: Service) -> Flask:
    app = Flask("npuq_service.pages")
    app.extensions["npuq"] = service
    app.config.update(
        MAX_CONTENT_LENGTH=max_body_bytes(service.settings),
        MAX_FORM_MEMORY_SIZE=max_body_bytes(service.settings),
        MAX_FORM_PARTS=service.settings.max_bundle_files + _MAX_FORM_FIELDS,
        PROVIDE_AUTOMATIC_OPTIONS=False,
    )
    app.url_map.converters["anything"] = _Anything
    app.url_map.merge_slashes = False
    app.before_request(access.authenticate)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _report)
    for module in (jobs, events, pool, people, metrics, openapi):
        app.register_blueprint(module.routes)
    add_pages(app)
    return app


def _report(error: Exception) -> ResponseReturnValue:
    return problem_page(error) if access.is_page() else problem_response(error)


def _add_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    if request.endpoint not in ("static", "editor.ace"):
        response.headers.setdefault("Cache-Control", "no-store")
    return response
