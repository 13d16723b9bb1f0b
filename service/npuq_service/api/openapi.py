"""The OpenAPI document, made from the routes themselves."""

import inspect
import re
from typing import Any

from flask import Blueprint, Response, current_app, jsonify
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema
from werkzeug.http import HTTP_STATUS_CODES
from werkzeug.routing import Rule

from npuq._version import __version__
from npuq.models.job import Event
from npuq_service.api import problems
from npuq_service.api.access import is_public, public
from npuq_service.api.operations import Operation, query_of

routes = Blueprint("openapi", __name__)

_FORM = {
    "type": "object",
    "description": "The first `file` is run. Any field but `file` and `options` is a parameter.",
    "required": ["file"],
    "properties": {
        "file": {"type": "array", "minItems": 1, "items": {"type": "string", "format": "binary"}},
        "options": {"type": "string", "contentMediaType": "application/json", "description": "Options, as JSON."},
    },
}


@routes.get("/openapi.json")
@public
def get_document() -> Response:
    if "openapi" not in current_app.extensions:
        current_app.extensions["openapi"] = _Document().build()
    return jsonify(current_app.extensions["openapi"])


class _Document:
    def __init__(self) -> None:
        self._models: dict[type[BaseModel], JsonSchemaMode] = {}

    def build(self) -> dict[str, Any]:
        paths: dict[str, dict[str, Any]] = {}
        for rule in current_app.url_map.iter_rules():
            if operation := getattr(current_app.view_functions[rule.endpoint], "operation", None):
                path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule)
                [method] = set(rule.methods or ()) - {"HEAD"}
                paths.setdefault(path, {})[method.lower()] = self._describe(rule, operation)
        self._refer(Event)
        _, schemas = models_json_schema(list(self._models.items()), ref_template="#/components/schemas/{model}")
        return {
            "openapi": "3.1.0",
            "info": {"title": "npuq", "version": __version__},
            "paths": paths,
            "components": {
                "schemas": schemas["$defs"],
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }

    def _describe(self, rule: Rule, operation: Operation) -> dict[str, Any]:
        view = current_app.view_functions[rule.endpoint]
        summary, _, description = (inspect.getdoc(view) or "").partition("\n\n")
        query = query_of(view).model_json_schema()["properties"]
        text = {"type": "string"}
        described = {
            "operationId": view.__name__,
            "summary": summary,
            "description": description,
            "security": [] if is_public(rule.endpoint) else [{"token": []}],
            "parameters": [
                *({"name": name, "in": "path", "required": True, "schema": text} for name in sorted(rule.arguments)),
                *({"name": name, "in": "query", "schema": _without_null(schema)} for name, schema in query.items()),
                *(
                    {"name": name, "in": "header", "description": meaning, "schema": text}
                    for name, meaning in operation.headers.items()
                ),
            ],
            "responses": self._responses(rule, operation),
        }
        if operation.body:
            form = {"multipart/form-data": {"schema": _FORM}} if operation.takes_form else {}
            content = {"application/json": self._refer(operation.body)} | form
            described["requestBody"] = {"required": True, "content": content}
        return described

    def _responses(self, rule: Rule, operation: Operation) -> dict[str, Any]:
        reply = operation.reply
        contents: dict[int, Any] = {
            operation.status: {reply: {}} if isinstance(reply, str) else {"application/json": self._refer(reply)}
        }
        statuses = [422, 503, *operation.problems]
        statuses += [] if is_public(rule.endpoint) else [401]
        statuses += [] if "GET" in (rule.methods or ()) else [403]
        statuses += [404] if rule.arguments else []
        statuses += [400, 413] if operation.body else []
        contents |= {status: {problems.MEDIA_TYPE: self._refer(problems.Problem)} for status in statuses}
        return {
            str(status): {"description": HTTP_STATUS_CODES[status], "content": content}
            for status, content in sorted(contents.items())
        }

    def _refer(self, model: type[BaseModel]) -> dict[str, Any]:
        self._models[model] = "validation"
        return {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string has no null: an optional value is left out."""
    given: dict[str, Any] = next((choice for choice in schema.get("anyOf", ()) if choice["type"] != "null"), {})
    return given | {name: value for name, value in schema.items() if name != "anyOf" and value is not None}
