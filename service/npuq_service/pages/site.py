"""Puts the pages into the application."""

from flask import Flask, render_template
from flask.typing import ResponseReturnValue

from npuq import formatting
from npuq.params import format_params, format_value
from npuq_service.api import access
from npuq_service.api.context import public_url
from npuq_service.api.problems import headers_of, problem_of
from npuq_service.pages import (
    charts,
    compare,
    editor,
    history,
    job,
    lists,
    once,
    roofline,
    signin,
    submit,
    sweeps,
    wording,
)

_FILTERS = (
    *(wording.ago, wording.command, wording.duration, wording.number, wording.ranges),
    *(formatting.count, formatting.latency, formatting.size, formatting.standing),
    *(wording.prose, wording.revision, wording.shape, wording.status, wording.terminal, wording.tone),
)
_FUNCTIONS = (
    *(charts.draw_error_map, charts.draw_latencies, charts.draw_stages, charts.percent),
    *(once.once_field, roofline.draw_roofline, roofline.rates_of),
    *(formatting.latency_of, signin.csrf_field, access.may_submit, public_url),
)


def add_pages(app: Flask) -> None:
    templates = app.jinja_env
    templates.trim_blocks = templates.lstrip_blocks = True
    templates.filters |= {each.__name__: each for each in _FILTERS} | {"value": format_value, "params": format_params}
    templates.globals |= {each.__name__: each for each in _FUNCTIONS} | {"synchronisation": formatting.SYNCHRONISATION}
    app.before_request(signin.refuse_forged_forms)
    for module in (lists, job, sweeps, history, compare, submit, signin, editor):
        app.register_blueprint(module.routes)


def problem_page(error: Exception) -> ResponseReturnValue:
    problem = problem_of(error)
    if problem.status == 401 and not access.bearer_token():
        return signin.to_sign_in()
    return render_template("problem.html", problem=problem), problem.status, headers_of(error, problem)
