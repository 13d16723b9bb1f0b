import html
import json
import random
import re
import shlex

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as some

from npuq.models.job import Event
from npuq.models.outcome import Outcome, RanOn
from npuq.models.request import SweepSubmission
from npuq_service.pages import code, lists
from tests.service.pages.outcomes import finish_in_full, full_outcome, submission, trace
from tests.service.pages.reading import Form, sections, words
from tests.support.redis_fixtures import HandWorker, script


def finish(web, worker, request=None, **outcome):
    job = web.store.jobs.submit("ada", request or script())
    worker.finish(worker.claim(), **outcome)
    return web.ada.get(f"/jobs/{job.id}")


def test_sections_with_nothing_to_show_are_absent(web, hand_worker):
    assert sections(finish(web, hand_worker, verdict="unverified")) == ["verdict", "code", "reproduce"]


def test_a_full_outcome_fills_every_section(web, hand_worker):
    web.store.jobs.submit("ada", submission("add"))
    page = web.bob.get(f"/jobs/{finish_in_full(web.store, hand_worker, 'add')}")
    assert " ".join(sections(page)) == "verdict findings checks tests code kernels comparisons log artifacts reproduce"
    for shown in ("kernel 40 µs", "reference 60 µs", "cube 80%", "L1 256 KiB of 512 KiB", "120 of 320", "75 µs"):
        assert shown in words(page)
    assert re.findall(r'<rect class="(wrong|unwritten)" x="(\d)" y="(\d)" width="(\d)"', page.text) == [
        ("wrong", "1", "1", "1"),
        ("unwritten", "2", "2", "2"),
    ]
    assert re.findall(r'class="line marked bad" id="(\w+)"', page.text) == ["L1", "L2"]


def test_another_file_of_the_job_can_be_shown_with_its_findings(web, hand_worker):
    web.store.jobs.submit("ada", submission("add"))
    page = web.ada.get(f"/jobs/{finish_in_full(web.store, hand_worker, 'add')}?file=helper.py")
    assert re.findall(r'class="line marked bad" id="(\w+)"', page.text) == ["L1"]


def test_the_emulator_is_named_as_no_npu(web, hand_worker):
    assert "Emulator, not an NPU" in finish(web, hand_worker, ran_on=RanOn(kind="emulator")).text


def test_what_a_message_quotes_is_set_as_code(web, hand_worker):
    page = finish(web, hand_worker, summary="`a<b` is not <i>` closed")
    assert '<p class="summary"><code>a&lt;b</code> is not &lt;i&gt;` closed</p>' in page.text


def test_the_command_that_reproduces_a_job_is_quoted_for_a_shell(web, hand_worker):
    request = script(path="-a b.py", params={"m": "$(rm x)", "n": "1"}, device="cpu", seed=7, profile=True, args=["-v"])
    [command] = re.findall(r'<pre tabindex="0">(npuq submit.*?)</pre>', finish(web, hand_worker, request).text)
    assert shlex.split(html.unescape(command)) == [
        *("npuq", "submit", "./-a b.py", "-p", "m=$(rm x)", "-p", 'n="1"'),
        *("--device", "cpu", "--profile", "--seed", "7", "--", "-v"),
    ]
    worker = HandWorker(web.store, "newer")
    page = finish(web, worker, script(pytest=True, test="test_a", env={"A": "1"}))
    assert "npuq submit job.py::test_a --pytest --env A=1" in words(page)


def test_only_those_who_may_cancel_get_the_button(web):
    job = web.store.jobs.submit("ada", script())
    offered = [">Cancel<" in client.get(f"/jobs/{job.id}").text for client in (web.ada, web.bob, web.admin)]
    assert offered == [True, False, True]


def test_a_long_log_is_shown_by_its_end(web, hand_worker):
    job = web.store.jobs.submit("ada", script())
    events = [Event(type="log", text=f"\x1b[31mpart {index}\x1b[0m\n" + "x" * 2**16 + "\n") for index in range(128)]
    web.store.leases.finish(hand_worker.claim(), Outcome(verdict="passed"), events=events)
    page = web.ada.get(f"/jobs/{job.id}").text
    assert len(page) < 200_000
    assert "part 127\n" in page
    assert "Only the end is shown" in page


def test_the_list_is_paged_and_keeps_its_filters(web, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    ids = [web.store.jobs.submit(user, script()).id for user in ("ada", "ada", "bob", "ada")]
    first = web.ada.get("/?user=ada&verdict=").text
    assert re.findall(r'href="/jobs/(\w+)"', first) == [ids[3], ids[1]]
    older = Form(web.ada.get("/?user=ada")).filled(device="", cursor=re.search(r'name="cursor" value="(\d+)', first)[1])
    assert re.findall(r'href="/jobs/(\w+)"', web.ada.get("/", query_string=older).text) == [ids[0]]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("path=GEMM", [2, 0]),
        ("path=ls/ge", [0]),
        ("path=gemm&user=da", [0]),
        ("user=ad", [1, 0]),
        ("user=ada", [0]),
        ("path=%25.", []),
        ("label=branch=main", [2, 1]),
        ("label=branch=main&label=n=1", [1]),
    ],
)
def test_the_list_finds_parts_of_names_and_whole_labels(web, query, found):
    given = [("ada", "kernels/gemm_relu.py", "wip"), ("adam", "矩阵.py", "main"), ("bob", "a2_gemm.py", "main")]
    ids = [
        web.store.jobs.submit(user, script(path=path, label={"branch": branch, "n": str(number)})).id
        for number, (user, path, branch) in enumerate(given)
    ]
    assert re.findall(r'href="/jobs/(\w+)"', web.ada.get(f"/?{query}").text) == [ids[each] for each in found]


def test_an_empty_pool_tells_a_newcomer_what_to_type(web):
    assert "npuq login http://localhost" in web.ada.get("/").text
    web.store.pool.forget("host")
    assert "npuq worker" in web.ada.get("/pool").text


def test_one_deleted_quote_is_one_changed_line():
    before = 'text = """\nof"""\n' + "".join(f"x = {number}\n" for number in range(40))
    [rows] = code.diff(*(code.listing("a.py", text.encode()) for text in (before, before.replace('of"', "of"))))
    assert [row.left for row in rows if row.changed] == [2]


def test_a_comparison_shows_what_changed(web, hand_worker):
    ids = []
    for m, name in ((1, "old"), (2, "new")):
        web.store.jobs.submit("ada", submission(name, m=m))
        ids.append(finish_in_full(web.store, hand_worker, name))
    page = web.ada.get("/compare", query_string={"job": ids})
    assert "2 print ( ' old ' ) 2 print ( ' new ' )" in words(page)
    assert "2 int size = 1 ; 2 int size = 2 ;" in words(page)
    assert "A 40 µs" in words(page)
    assert re.search(r"Global memory traffic \d", words(page))


def test_the_pool_shows_who_runs_where_and_who_waits(web, hand_worker):
    for user, path in (("ada", "first.py"), ("bob", "second.py")):
        web.store.jobs.submit(user, script(path=path))
    hand_worker.claim()
    shown = words(web.bob.get("/pool"))
    assert "emulator0 Emulator busy first.py ada" in shown
    assert "1 second.py waiting for an emulator slot" in shown
    assert "Drain" not in shown


def test_a_drained_device_is_busy_until_its_job_ends(web, hand_worker):
    web.store.jobs.submit("ada", script())
    hand_worker.claim()
    web.store.pool.drain("host", None)
    assert "1 of 1 devices busy" in words(web.ada.get("/pool"))


def test_an_interrupted_run_is_marked_in_the_log(web, hand_worker):
    job = web.store.jobs.submit("ada", script())
    web.store.leases.release(hand_worker.claim(), "interrupted", "worker host stopped")
    assert "[npuq] Interrupted: worker host stopped. The job runs again." in words(web.ada.get(f"/jobs/{job.id}"))


BUILT = {"name": "k", "launches": 1, "checked": True, "synchronisation": "checked", "compile": {"reached": "binary"}}
WHOLE = {"name": "C", "elements": 1000, "compared": 1000}


@pytest.mark.parametrize(
    ("kind", "second", "said"),
    [
        ("npu", {}, "100% of the output; checked; device compiler"),
        (
            "npu",
            {"outputs": [WHOLE | {"compared": 999}], "synchronisation": None},
            "99% of the output; not checked; device compiler",
        ),
        (
            "emulator",
            {"synchronisation": "automatic", "compile": {"reached": "lowered"}},
            "100% of the output; left to the compiler; TileLang's lowering",
        ),
        (
            "emulator",
            {"outputs": [WHOLE | {"compared": 0}], "compile": {"reached": "traced"}},
            "50% of the output; checked; none",
        ),
        ("cpu", {}, "100% of the output; for the CPU"),
    ],
)
def test_a_pass_says_what_it_rests_on_by_its_weakest_kernel(web, hand_worker, kind, second, said):
    kernels = [BUILT | {"outputs": [WHOLE]} | each for each in ({}, second)]
    page = finish(web, hand_worker, ran_on=RanOn(kind=kind), kernels=kernels)
    assert "; ".join(re.findall("</dt><dd><b>(.*?)</b>", html.unescape(page.text))) == said


def test_only_an_admin_drains_from_the_page(web):
    assert web.ada.post("/pool/host/drain").status_code == 403
    page = web.admin.post("/pool/host/drain", data={"device": "emulator0"}, follow_redirects=True)
    assert "Emulator drained Resume" in words(page)


@pytest.mark.parametrize(
    ("path", "status", "named"),
    [
        ("/jobs/nope", 404, "no job"),
        ("/sweeps/nope", 404, "no sweep"),
        ("/nope", 404, "no route"),
        ("/compare?job=a", 422, "two jobs"),
        ("/?cursor=x", 422, "cursor"),
    ],
)
def test_a_problem_is_a_page(web, path, status, named):
    response = web.ada.get(path)
    assert (response.status_code, response.mimetype) == (status, "text/html")
    assert named in response.text


def with_numbers(value, choose):
    """The same document, with its numbers drawn anew."""
    if isinstance(value, dict):
        return {name: with_numbers(item, choose) for name, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, choose) for item in value[:4]]
    if type(value) is float:
        return choose([value] * 5 + [0.0, -1.0, 5e-324, 1e308, -1e308])
    return choose([value] * 3 + [0, -1, 10**400]) if type(value) is int else value


def test_no_figure_that_a_job_reports_can_break_a_page(web, hand_worker):
    choose = random.Random(1).choice
    request = SweepSubmission(**dict(submission("add")), axes={"m": list(range(10)), "n": [1, 2, 3, 4]})
    jobs = web.store.jobs.sweep("ada", request)
    for _ in jobs:
        outcome = Outcome.model_validate(with_numbers(full_outcome("add").model_dump(mode="json"), choose))
        web.store.leases.finish(
            hand_worker.claim(),
            outcome,
            {"add.cpp": b"\xff", "add.json": json.dumps(with_numbers(trace("add"), choose)).encode()},
        )
    paths = [f"/compare?job={a.id}&job={b.id}" for a, b in zip(jobs[::2], jobs[1::2], strict=True)]
    for path in (
        "/",
        f"/sweeps/{jobs[0].sweep}",
        *paths,
        *(f"/jobs/{job.id}{page}" for job in jobs for page in ("", "/history")),
    ):
        assert web.ada.get(path).status_code == 200


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(some.text("ab \t\r\n\f\u2028\ufeff\"'#<&\\矩"), some.sampled_from(["a.py", "a.cpp", "a.txt"]))
def test_a_listing_has_the_lines_that_python_counts(text, name):
    expected = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    lines = [html.unescape(re.sub("</?span.*?>", "", str(line))) for line in code.listing(name, text.encode()).lines]
    expected = expected[:-1] if len(expected) > 1 and not expected[-1] else expected
    assert [line.lstrip("\ufeff") for line in lines] == [line.lstrip("\ufeff") for line in expected]


def test_a_short_commit_and_an_emulated_chip_find_their_jobs(web):
    commits = ["6c07f31" + "a" * 33, "a6c07f31" + "a" * 32]
    ids = [
        web.store.jobs.submit("ada", script(label={"commit": each}, soc=soc)).id
        for each, soc in zip(commits, ["910B3", None], strict=True)
    ]
    for query, found in (
        ("label=commit=6c07f31", ids[:1]),
        ("device=a2", ids[:1]),
        ("device=950", ids[1:]),
        ("device=a3", []),
    ):
        assert re.findall(r'href="/jobs/(\w+)"', web.ada.get(f"/?{query}").text) == found
