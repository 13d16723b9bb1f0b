"""Results as JUnit XML, which CI systems show."""

import re
from xml.etree import ElementTree

from npuq.cli.console import harmless
from npuq.cli.exit_codes import KERNEL_AT_FAULT, PASSED, exit_code
from npuq.models.job import Result
from npuq.models.outcome import TestCase
from npuq.params import format_params

_TAGS = {"passed": None, "skipped": "skipped", "failed": "failure"}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def junit_xml(jobs: list[Result]) -> bytes:
    root = ElementTree.Element("testsuites")
    root.extend([_suite(job) for job in jobs])
    ElementTree.indent(root)
    return _NOT_XML.sub("", harmless(ElementTree.tostring(root, encoding="unicode"))).encode()


def _suite(job: Result) -> ElementTree.Element:
    name = f"{job.path} {format_params(job.params)}".strip()
    suite = ElementTree.Element("testsuite", name=name)
    properties = ElementTree.SubElement(suite, "properties")
    for key, value in {"verdict": job.verdict, "ran_on": job.ran_on and job.ran_on.kind, "url": job.url}.items():
        if value:
            ElementTree.SubElement(properties, "property", name=key, value=str(value))
    cases = _cases(job, name)
    for case in cases:
        group, _, test = case.name.partition("::")
        element = ElementTree.SubElement(suite, "testcase", classname=group, name=test, time=f"{case.seconds:.3f}")
        if tag := _TAGS.get(case.outcome, "error"):
            message = case.message or case.outcome
            ElementTree.SubElement(element, tag, message=message.strip().partition("\n")[0]).text = message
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
