"""schemathesis sends valid and invalid requests to every operation, and checks each reply against the document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, seed, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from npuq.models.outcome import Check, Finding, RanOn
from tests.support.redis_fixtures import script
from tests.support.web_fixtures import bearer

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture
def schema(web):
    return schemathesis.openapi.from_wsgi("/openapi.json", web.app)


def test_the_document_is_valid_and_covers_the_api(web, schema):
    schema.validate()
    documented = {(result.ok().method.upper(), result.ok().path) for result in schema.get_all_operations()}
    served = {
        (method, rule.rule.replace("<anything:", "<").replace("<", "{").replace(">", "}"))
        for rule in web.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
        if rule.rule.startswith(("/api/", "/healthz", "/metrics"))
    }
    assert documented == served


@pytest.mark.parametrize("examples", [15, pytest.param(150, marks=[pytest.mark.long, pytest.mark.timeout(3000)])])
def test_no_request_gets_a_500_or_an_undocumented_reply(web, hand_worker, schema, examples):
    job = web.store.jobs.submit("ada", script(path="a.py"))
    hand_worker.finish(
        hand_worker.claim(),
        "mismatch",
        ran_on=RanOn(kind="emulator"),
        checks=[Check(passed=False, rows=[(1, 2)])],
        findings=[Finding(code="check_failed", severity="error", message="wrong")],
    )
    statuses = set()

    def fuzz(operation):
        modes = [GenerationMode.POSITIVE]
        if operation.query or operation.body:
            modes.append(GenerationMode.NEGATIVE)

        @seed(1)
        @settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        @given(
            strategies.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), strategies.booleans()
        )
        def send(case, is_realistic):
            if is_realistic:  # random ids and paths name nothing, and would be turned away at the door
                if "id" in case.path_parameters:
                    case.path_parameters["id"] = job.id
                if "name" in case.path_parameters:
                    case.path_parameters["name"] = "a.py"
                if isinstance(case.body, dict) and case.media_type == "application/json":
                    case.body |= {"path": "a.py", "source": "", "files": []}
            response = case.call_and_validate(headers=bearer(web.tokens["admin"]), checks=CHECKS)
            statuses.add(response.status_code)

        send()

    for result in schema.get_all_operations():
        fuzz(result.ok())
    assert statuses >= {200, 201, 404, 422}
