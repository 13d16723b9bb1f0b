import io
from xml.etree import ElementTree

import pytest

from npuq import JobFailed, Result, Verdict
from npuq.cli.console import console
from npuq.cli.junit import junit_xml
from npuq.cli.tables import sweep_table
from npuq.exit_codes import exit_code
from npuq.report import report


def document(verdict, **fields):
    known = {"id": "j1", "user": "u", "path": "k.py", "submitted_at": "2026-01-01T00:00:00Z", "state": "done"}
    return Result.model_validate(known | {"verdict": verdict} | fields)


def rendered(thing):
    stream = io.StringIO()
    console(stream).print(thing)
    return stream.getvalue()


def timed(microseconds):
    latency = {"median_us": microseconds, "min_us": 1, "p90_us": 99, "samples": 50, "method": "events"}
    return [{"name": "k", "latency": latency}]


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [
        ("passed compiled", 0),
        *((verdict, 1) for verdict in ["mismatch", "compile_error", "runtime_error", "timeout", "out_of_memory"]),
        ("invalid", 2),
        ("unverified unsupported passed", 3),
        ("invalid cancelled", 4),
        ("service_error", 4),
        ("service_error mismatch", 1),
        ("from_the_future", 1),
    ],
)
def test_exit_codes(verdicts, code):
    assert exit_code(map(document, verdicts.split())) == code


def test_a_later_releases_document_is_read_whole():
    result = document("flaky", colour="red", kernels=[{"name": "k", "watts": 3}])
    assert result.model_dump()["kernels"][0]["watts"] == 3
    assert "FLAKY" in rendered(report(result))
    with pytest.raises(JobFailed, match="flaky"):
        result.raise_for_verdict()
    assert document("passed").verdict is Verdict.PASSED


def test_the_report_shows_the_line_and_keeps_text_as_text():
    finding = {"code": "c", "severity": "error", "message": "[bold]x\x1b]0;title\x07", "file": "k.py", "line": 7}
    finding["source"] = "    C[i] = A[i + 1]"
    text = rendered(
        report(document("mismatch", findings=[finding], ran_on={"kind": "emulator"}, url="http://h/jobs/j1"))
    )
    for expected in ["MISMATCH", "no NPU ran this", "k.py:7", "7 | C[i] = A[i + 1]", "[bold]x", "http://h/jobs/j1"]:
        assert expected in text
    assert "\x1b" not in text


@pytest.mark.parametrize("reached", ["traced", "lowered"])
def test_a_kernel_that_was_only_traced_says_so(reached):
    text = rendered(report(document("passed", kernels=[{"name": "k", "compile": {"reached": reached}}])))
    assert ("No Ascend compiler saw" in text) == (reached == "traced")


def test_checks_that_held_at_one_place_share_a_row():
    checks = [{"passed": error < 1, "name": "C", "max_abs_error": error} for error in (0.1, 0.3, 7, 0.2)]
    rows = [row.split() for row in rendered(report(document("mismatch", checks=checks))).splitlines() if "error" in row]
    assert [" ".join(row) for row in rows] == ["failed C max error 7", "passed C max error 0.3 3 times"]


def test_unwritten_elements_are_not_shown_as_a_small_error():
    check = {"passed": False, "total": 8, "mismatched": 2, "unwritten": 2, "max_abs_error": 0}
    assert "2 of 8 elements wrong  2 never written\n" in rendered(report(document("mismatch", checks=[check])))


def test_the_fastest_passing_point_is_marked():
    points = [("passed", 30), ("mismatch", 5), ("passed", 20)]
    results = [document(verdict, id=str(us), params={"block": us}, kernels=timed(us)) for verdict, us in points]
    marked = [row.split()[0] for row in rendered(sweep_table(results)).splitlines() if "fastest" in row]
    assert marked == ["20"]


def test_junit_names_differ_by_device_and_by_parameters():
    tests = [{"name": "t.py::a", "outcome": "passed"}]
    runs = [("emulator", {}), ("npu", {}), ("npu", {"m": 8})]
    jobs = [document("passed", tests=tests, ran_on={"kind": kind}, params=params) for kind, params in runs]
    names = [case.get("name") for case in ElementTree.fromstring(junit_xml(jobs)).iter("testcase")]
    assert names == ["a (on emulator)", "a (on npu)", "a (m=8 on npu)"]


def test_junit_counts_tests_and_never_hides_a_failed_job():
    tests = [
        {"name": "t.py::a[<&>]", "outcome": "passed"},
        {"name": "t.py::b", "outcome": "failed", "message": "\x00\x1b[31mbad\uffff"},
        {"name": "t.py::c", "outcome": "crashed"},
        {"name": "t.py::d", "outcome": "skipped"},
    ]
    jobs = [document("mismatch", tests=tests), document("timeout", tests=tests[:1]), document("unverified")]
    suites = ElementTree.fromstring(junit_xml(jobs))
    counts = [[int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")] for suite in suites]
    assert counts == [[4, 1, 1, 1], [2, 1, 0, 0], [1, 0, 1, 0]]
    assert suites[0].find("testcase").get("name") == "a[<&>] (on no device)"
    assert suites[0].find("testcase/failure").text == "bad"
