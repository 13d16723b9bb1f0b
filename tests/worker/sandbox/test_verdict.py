"""Runs report facts, and the worker decides."""

import pytest

from npuq.models.outcome import Outcome
from npuq_worker.stages import Observer, execute
from tests.support.runner_fixtures import make_task, run_in

HELD = "reporter.send('check', check={'passed': True})"
FAILED = "reporter.send('check', check={'passed': False})"
ERROR = "reporter.send('finding', finding={'code': 'c', 'severity': 'error', 'message': 'm'})"
LATENCY = {"median_us": 1, "min_us": 1, "p90_us": 1, "samples": 1, "method": "made up"}


def kernel(index=0, **fields):
    return f"reporter.send('kernel', index={index}, kernel={ ({'name': 'k'} | fields)!r})"


def case(outcome):
    return f"reporter.send('test', test={{'name': 't', 'outcome': {outcome!r}}})"


@pytest.fixture
def run(shared_bare_sandbox):
    return lambda *lines, **settings: run_in(shared_bare_sandbox, "\n".join(lines), **settings)


@pytest.mark.parametrize(
    ("events", "options", "verdict"),
    [
        ([HELD], {}, "passed"),
        ([HELD, kernel(checked=True), kernel(1)], {}, "passed"),
        ([case("passed"), case("skipped"), HELD], {"pytest": True}, "passed"),
        ([], {}, "unverified"),
        ([HELD, FAILED], {}, "mismatch"),
        ([HELD, ERROR], {}, "runtime_error"),
        ([HELD, ERROR.replace("})", "}, verdict='passed')")], {}, "unverified"),
        ([HELD, kernel(launches=1)], {}, "unverified"),
        ([HELD], {"compile_only": True}, "unverified"),
        ([HELD, case("skipped")], {"pytest": True}, "unverified"),
        ([case("passed"), case("error")], {"pytest": True}, "mismatch"),
        ([HELD, "reporter.send('check', check={'passed': 'perhaps'})"], {}, "unverified"),
        ([HELD, "reporter.send('no such event')"], {}, "unverified"),
        ([HELD, "reporter.send('check', check={'passed': False, 'message': 'x' * (2 << 20)})"], {}, "unverified"),
        ([HELD], {"mode": "rehearse"}, None),
    ],
)
def test_what_a_pass_takes(run, events, options, verdict):
    ran = run(*events, "finish('passed')", **options)
    assert ran.verdict == verdict


@pytest.mark.parametrize(
    ("stages", "compile_only", "verdict"),
    [
        (["lowered", "binary"], True, "compiled"),
        (["lowered", "traced"], True, "unverified"),
        ([], True, "unverified"),
        (["lowered"], False, "unverified"),
    ],
)
def test_what_compiled_takes(run, stages, compile_only, verdict):
    kernels = [kernel(index, compile={"reached": stage}) for index, stage in enumerate(stages)]
    assert run(*kernels, "finish('compiled')", compile_only=compile_only).verdict == verdict


def test_what_follows_an_early_end_still_counts(run):
    assert run(HELD, "finish('passed')", FAILED).verdict == "mismatch"
    assert run(HELD, "finish('passed')", "os.abort()").verdict == "runtime_error"


def test_only_a_rehearsal_may_end_without_a_verdict(run):
    assert run("finish(None)").verdict == "unverified"
    assert run("finish(None)", mode="rehearse").codes == []
    assert run("reporter.stage('compiling')", "os.abort()", mode="rehearse").verdict is None
    assert run("finish('compile_error')", mode="rehearse").verdict == "compile_error"


@pytest.mark.parametrize(("kind", "measured"), [("emulator", False), ("cpu", True)])
def test_an_emulator_has_no_latency(run, kind, measured):
    timed = kernel(latency=LATENCY, reference_latency=LATENCY, speedup=2, throughput={"tflops": 1}, pipes={"a": 1})
    comparison = {"name": "graph", "latency": LATENCY, "baseline": "eager"}
    ran = run(timed, f"reporter.send('comparison', comparison={comparison})", kind=kind)
    record = ran.kernels[0]
    figures = [record.latency, record.reference_latency, record.speedup, record.throughput, record.pipes]
    assert [bool(figure) for figure in (*figures, ran.comparisons)] == [measured] * 6


def test_a_kernels_record_is_replaced_in_place(run):
    ran = run(kernel(7, name="a"), kernel(3, name="b", source="missing.cpp"), kernel(7, name="a", launches=2))
    assert [(each.name, each.launches, each.source) for each in ran.kernels] == [("a", 2, None), ("b", 0, None)]


def test_the_outcome_is_always_json(run):
    check = "{'passed': True, 'max_abs_error': float('nan'), 'message': 'caf\\udce9', 'unknown': 1}"
    ran = run(f"reporter.send('check', check={check})", "finish('passed')")
    assert ran.verdict == "passed"
    assert Outcome.model_validate_json(ran.outcome.model_dump_json()) == ran.outcome
    assert "unknown" not in ran.outcome.model_dump_json()


def test_no_number_of_checks_crowds_out_a_failure(run):
    many = "for _ in range(3000): reporter.send('check', check={'passed': True, 'message': 'x' * 1000})"
    ran = run(many, FAILED, "finish('passed')")
    assert ran.verdict == "mismatch"
    assert len(ran.outcome.model_dump_json()) < 2 << 20
    assert "passed checks" in ran.finding("records_dropped").message


def test_stages_are_reported_and_timed(run):
    ran = run("import time", "reporter.stage('compiling')", "time.sleep(0.2)", "reporter.stage('running')")
    assert ran.stages == ["running", "compiling", "running"]
    assert list(ran.timings) == ["starting", "running", "compiling"]
    assert ran.timings["compiling"] > 0


def test_the_observer_sees_the_outcome_so_far(shared_bare_sandbox):
    class Waiter(Observer):
        checks = 0

        def progress(self, outcome):
            self.checks = len(outcome.checks)

        def should_stop(self):
            return self.checks == 1

    task = make_task(f"import time\n{HELD}\ntime.sleep(600)", timeout=60)
    assert execute(shared_bare_sandbox, task, Waiter()).outcome.verdict == "cancelled"


def warning(code):
    return f"reporter.send('finding', finding={{'code': {code!r}, 'severity': 'warning', 'message': 'm'}})"


@pytest.mark.parametrize(
    ("code", "options", "verdict", "severity", "is_in_summary"),
    [
        ("read_race", {}, "passed", "warning", True),
        ("read_race", {"strict": True}, "unverified", "warning", True),
        ("read_race", {"strict": True, "ignore": ["read_race"]}, "passed", "note", False),
        ("not_timed", {"strict": True}, "passed", "warning", False),
    ],
)
def test_a_warning_that_casts_doubt_qualifies_a_pass(run, code, options, verdict, severity, is_in_summary):
    ran = run(HELD, warning(code), "finish('passed')", **options)
    assert (ran.verdict, ran.finding(code).severity, code in ran.summary) == (verdict, severity, is_in_summary)
