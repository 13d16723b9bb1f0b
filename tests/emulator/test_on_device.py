"""Runs the suites in on_device/ as jobs, since the emulated device changes torch for its whole process."""

import ast
from functools import cache
from pathlib import Path

import pytest

SUITES = sorted(Path(__file__).with_name("on_device").glob("*.py"))
FIXTURES = Path(__file__).with_name("on_device") / "conftest.py"
TESTS = [
    pytest.param(suite, node.name, id=f"{suite.stem} {node.name}")
    for suite in SUITES
    for node in ast.parse(suite.read_bytes()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
]


@pytest.fixture(scope="module")
def run_suite(run_job):
    return cache(lambda suite: run_job({f"test_{suite.name}": suite, "conftest.py": FIXTURES}, pytest=True))


@pytest.mark.parametrize(("suite", "name"), TESTS)
def test_on_device(run_suite, suite, name):
    ran = run_suite(suite)
    cases = [test for test in ran.tests if test.name.partition("[")[0].rpartition("::")[2] == name]
    assert cases, ran
    assert [(test.name, test.message) for test in cases if test.outcome != "passed"] == []
