"""Results as JUnit XML, which CI systems show."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from npuq.exit_codes import KERNEL_AT_FAULT, PASSED, exit_code
from npuq.formatting import harmless
from npuq.models.gate import OPEN, Gate, GateState
from npuq.models.job import Result
from npuq.models.outcome import TestCase
from npuq.params import format_params
from npuq.saving import require_replaceable

_TAGS = {"passed": None, "skipped": "skipped", "failed": "failure"}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def require_junit_path(path: Path) -> None:
    require_replaceable(path, "a JUnit report", _is_ours)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**19)
    return start.startswith(b"<testsuites>") and bool(re.search(rb'<property name="verdict"|classname="npuq"', start))


def junit_xml(jobs: list[Result], gates: Mapping[str, Gate] | None = None) -> bytes:
    """`gates` are by the id of a job."""
    suites = []
    for job in jobs:
        name = f"{job.path} {format_params(job.params)}".strip()
        facts = {"verdict": job.verdict, "ran_on": job.ran_on and job.ran_on.kind, "url": job.url}
        cases = [*_cases(job, name), *_gate_cases(job, name, (gates or {}).get(job.id))]
        suites.append(_suite(name, _told_apart(cases, job), {key: str(value) for key, value in facts.items() if value}))
    return _document(suites)


def _told_apart(cases: list[TestCase], job: Result) -> list[TestCase]:
    """GitLab keeps only one of the tests that have the same name, in all of a pipeline's reports."""
    device = job.options.get("device") or (job.ran_on.kind if job.ran_on else "no device")
    ending = f"{format_params(job.params)} on {device}".strip()
    whole = [case.name if "::" in case.name else f"{case.name}::{case.name}" for case in cases]
    names = (f"{name} ({f'on {device}' if name.startswith('npuq::') else ending})" for name in whole)
    return [case.model_copy(update={"name": name}) for case, name in zip(cases, names, strict=True)]


def junit_of_refusal(path: str, error: Exception) -> bytes:
    return _document([_suite(path, [TestCase(name=f"npuq::{path}", outcome="error", message=str(error))], {})])


def _document(suites: Iterable[ElementTree.Element]) -> bytes:
    root = ElementTree.Element("testsuites")
    root.extend(suites)
    for element in root.iter():
        element.text = element.text and _clean(element.text)
        element.attrib = {name: _clean(value) for name, value in element.attrib.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode").encode()


def _clean(text: str) -> str:
    return _NOT_XML.sub("", harmless(text))


def _suite(name: str, cases: list[TestCase], facts: dict[str, str]) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=name)
    properties = ElementTree.SubElement(suite, "properties")
    for key, value in facts.items():
        ElementTree.SubElement(properties, "property", name=key, value=value)
    for case in cases:
        group, _, test = case.name.partition("::")
        attributes = {"classname": group, "name": test or group or name, "time": f"{case.seconds:.3f}"}
        element = ElementTree.SubElement(suite, "testcase", attributes)
        if tag := _TAGS.get(case.outcome, "error"):
            message = case.message or case.outcome
            ElementTree.SubElement(element, tag, message=message.strip().partition("\n")[0]).text = message
        if case.output:
            ElementTree.SubElement(element, "system-out").text = case.output
    suite.set("tests", str(len(cases)))
    for attribute, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    return suite


def _cases(job: Result, name: str) -> list[TestCase]:
    """The job is a case itself if it has no tests, or if they do not explain why it did not pass."""
    code = exit_code([job])
    if job.tests and (code == PASSED or any(test.outcome not in ("passed", "skipped") for test in job.tests)):
        return job.tests
    outcome = {PASSED: "passed", KERNEL_AT_FAULT: "failed"}.get(code, "error")
    whole = TestCase(
        name=f"npuq::{name}",
        outcome=outcome,
        seconds=sum(job.timings.values()),
        message=f"{job.verdict}: {job.summary}",
    )
    return [*job.tests, whole]


def _gate_cases(job: Result, name: str, gate: Gate | None) -> list[TestCase]:
    state = gate.state if gate else job.gate
    if state is None or exit_code([job]) != PASSED:
        return []
    outcome = "passed" if state in OPEN else "failed" if state == GateState.FAILED else "error"
    message = "\n".join([*gate.reasons, *gate.remarks]) if gate else f"Its gate is {state}."
    return [TestCase(name=f"npuq::gate of {name}", outcome=outcome, message=message, output=message)]
