"""Results as JUnit XML, which CI systems show."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from npuq.exit_codes import KERNEL_AT_FAULT, PASSED, exit_code
from npuq.formatting import harmless
from npuq.models.job import Result
from npuq.models.outcome import TestCase
from npuq.params import format_params

_TAGS = {"passed": None, "skipped": "skipped", "failed": "failure"}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def junit_xml(jobs: list[Result]) -> bytes:
    suites = []
    for job in jobs:
        name = f"{job.path} {format_params(job.params)}".strip()
        facts = {"verdict": job.verdict, "ran_on": job.ran_on and job.ran_on.kind, "url": job.url}
        suites.append(_suite(name, _cases(job, name), {key: str(value) for key, value in facts.items() if value}))
    return _document(suites)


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
