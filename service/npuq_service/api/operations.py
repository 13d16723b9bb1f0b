"""A route's inputs and replies, declared once: to check its requests, and for the OpenAPI document."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_origin

from flask import Response, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import UnprocessableEntity

from npuq.models.request import Request, explain


class Query(Request):
    """A query string. An unknown name in it is refused, not dropped."""


@dataclass(frozen=True)
class Operation:
    """Decorates a view. One that has a `query` argument gets the query string, checked against that type."""

    reply: type[BaseModel] | str
    """The document that the view returns, or the media type of its response."""
    status: int = 200
    problems: Sequence[int] = ()
    """Beside those that any route can give."""
    body: type[BaseModel] | None = None
    takes_form: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, view: Callable[..., BaseModel | Response]) -> Callable[..., Response]:
        query_model = query_of(view)

        @functools.wraps(view)
        def respond(**arguments: Any) -> Response:
            query = _read_query(query_model)
            reply = view(**arguments) if query_model is Query else view(**arguments, query=query)
            if isinstance(reply, Response):
                return reply
            return Response(reply.model_dump_json(), self.status, mimetype="application/json")

        vars(respond)["operation"] = self
        return respond


def query_of(view: Callable[..., Any]) -> type[Query]:
    parameter = inspect.signature(view).parameters.get("query")
    return parameter.annotation if parameter else Query


def _read_query(model: type[Query]) -> Query:
    lists = {name for name, field in model.model_fields.items() if get_origin(field.annotation) is list}
    for name, values in request.args.lists():
        if len(values) > 1 and name not in lists:
            raise UnprocessableEntity(f"In the query: {name[:60]}: is given more than once")
    try:
        return model.model_validate(request.args.to_dict() | {name: request.args.getlist(name) for name in lists})
    except ValidationError as error:
        raise UnprocessableEntity(f"In the query: {explain(error)}") from error
