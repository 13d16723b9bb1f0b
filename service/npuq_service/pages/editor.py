"""The files of Ace, the form's editor. django-ace is the package that keeps them current on PyPI."""

from importlib.metadata import distribution

from flask import Blueprint, Response, send_from_directory

from npuq_service.api import access

routes = Blueprint("editor", __name__)


@routes.get("/ace/<path:name>")
@access.public
def ace(name: str) -> Response:
    return send_from_directory(str(distribution("django-ace").locate_file("django_ace/static/django_ace/ace")), name)
