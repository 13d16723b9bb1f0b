"""Sweeps, searches, history, and the geometry of the drawings."""

import json
import math
import re

import pytest

from npuq.models.kernel import Kernel
from npuq.models.request import Options, SweepSubmission
from npuq_service.pages.roofline import draw_roofline
from npuq_service.pages.timeline import draw_timeline
from tests.service.pages.outcomes import latency, trace
from tests.service.pages.reading import sections, words
from tests.support.redis_fixtures import script


def sweep(web, worker, axes, outcome, points=()):
    request = SweepSubmission(path="a.py", source="", axes=axes, options=Options(points=list(points)))
    jobs = web.store.jobs.sweep("ada", request)
    for job in jobs:
        worker.finish(worker.claim(), **outcome(**job.params))
    return web.ada.get(f"/sweeps/{jobs[0].sweep}")


def timed(median, verdict="passed", **more):
    return {"verdict": verdict, "kernels": [{"name": "k", "latency": latency(median) | {"spread": 0.05}, **more}]}


def test_a_sweep_names_its_fastest_correct_point_and_sorts_its_axis(web, hand_worker):
    outcomes = {32: timed(10, "mismatch"), 8: timed(50), 16: timed(30)}
    page = sweep(
        web, hand_worker, {"block": list(outcomes)}, lambda block: outcomes[block] | {"ran_on": {"kind": "cpu"}}
    )
    assert "16 passed fastest 30 µs" in words(page)
    assert (page.text.count("<circle"), page.text.count('class="trace"')) == (3, 1)
    assert "8 16 32 block" in words(page)
    assert "CPU, not an NPU" in page.text


def test_a_search_shows_each_points_winner_and_heat_map(web, hand_worker):
    def outcome(m, a, b):
        return timed(m * (10 + abs(a - m) + b), "mismatch" if (a, b) == (3, 1) else "passed")

    page = sweep(web, hand_worker, {"a": [3, 1, 2], "b": [1, 2]}, outcome, [{"m": 1}, {"m": 3}])
    assert "m= 1 a= 1 b= 1 11 µs of 6 m= 3 a= 3 b= 2 tied with a= 2 b= 1 36 µs of 6" in words(page)
    assert "m= 1 a b 1 2 3 1 11 µs 12 µs mismatch 2 12 µs 13 µs 14 µs" in words(page)
    assert re.findall(r'<td class="(shade-\d.*?|bad)"', page.text)[:6] == [
        *("shade-0 best", "shade-1", "bad", "shade-1", "shade-3", "shade-4")
    ]


def test_no_two_lines_of_a_plot_share_a_colour_and_each_is_named(web, hand_worker):
    page = sweep(web, hand_worker, {"a": list(range(8)), "b": list(range(7))}, lambda a, b: timed(1 + a + b))
    plots = [re.findall(r'class="key series-(\d)">b=(\d)', each) for each in page.text.split("<figure")[1:]]
    assert plots == [[(str(each), str(each)) for each in range(6)], [("0", "6")]]


def test_a_sweep_with_no_figure_says_why_it_has_no_plot(web, hand_worker):
    assert "There is no plot: no job gave" in words(sweep(web, hand_worker, {"a": [1, 2]}, lambda a: {}))


def test_a_sweep_is_cancelled_by_its_owner(web, hand_worker):
    jobs = web.store.jobs.sweep("ada", SweepSubmission(path="a.py", source="", axes={"a": [1, 2, 3]}))
    hand_worker.finish(hand_worker.claim())
    page = f"/sweeps/{jobs[0].sweep}"
    assert [">Cancel<" in each.get(page).text for each in (web.ada, web.bob)] == [True, False]
    assert web.bob.post(f"{page}/cancel").status_code == 403
    assert "1 passed 2 cancelled" in words(web.ada.post(f"{page}/cancel", follow_redirects=True))


def test_history_names_the_commit_that_moved_each_figure(web, hand_worker):
    def run(commit, median, kibibytes=64, verdict="passed", soc="B1", m=1, **labels):
        web.store.jobs.submit("ada", script(params={"m": m}, label={"commit": commit, "branch": "main"} | labels))
        memory = {"ub": {"used": kibibytes * 1024, "limit": 2**20}}
        work = {"global_read_bytes": 1024, "global_write_bytes": 1024}
        outcome = timed(median, verdict, memory=memory, work=work) | {"ran_on": {"kind": "emulator", "soc": soc}}
        hand_worker.finish(lease := hand_worker.claim(), **outcome)
        return lease.job

    first = run("first", 100)
    run("noise", 103)
    run("wrong", 10, verdict="mismatch")
    run("chip", 5, soc="B4")
    run("shape", 5, m=2)
    run("noise", 206, dirty="true", branch="wip")
    run("faster", 51.5, kibibytes=128)
    assert "/history" in web.ada.get(f"/jobs/{first}").text
    page = web.ada.get(f"/jobs/{first}/history")
    rows = re.findall(r"(\w+) (?:passed|mismatch) ([^=]*) commit=", words(page))
    assert rows == [
        ("faster", "-50% 51.5 µs +100% 128 KiB 2 KiB"),
        ("noise", "+100% 206 µs 64 KiB 2 KiB"),
        *((name, f"{median} µs 64 KiB 2 KiB") for name, median in (("wrong", 10), ("noise", 103), ("first", 100))),
    ]
    assert (sections(page), page.text.count("<figure")) == (["heading", "plot", "jobs"], 3)
    assert "206" not in words(web.ada.get(f"/jobs/{first}/history?label=branch=main"))
    assert web.ada.get(f"/jobs/{first}/history?kernel=1").status_code == 404


def test_a_long_timeline_is_drawn_in_few_bars_that_keep_its_busy_share():
    *names, bar, _ = trace("core")["traceEvents"]
    events = [*names, *(bar | {"ts": 2.0 * number} for number in range(20_000))]
    [lane] = draw_timeline(json.dumps({"traceEvents": events}).encode()).lanes
    assert len(lane.bars) < 400
    assert sum(each.width * each.density for each in lane.bars) == pytest.approx(50, abs=1) == lane.busy
    assert draw_timeline(b"[") is None


@pytest.mark.parametrize("intensity", [2, 50, 200])
def test_a_kernel_that_runs_at_the_rate_of_memory_lies_on_that_roof(intensity):
    roofs = {"bound_us": 1, "peak_tflops": 320, "memory_gb_per_s": 1600, "cache_gb_per_s": 9000}
    work = {"flops": 1_600_000 * intensity, "unique_bytes": 1_600_000}
    drawn = draw_roofline(Kernel(name="k", work=work, estimate=roofs, latency=latency(1)))
    x, y, ridge = drawn.slopes["memory"]
    assert math.isclose(drawn.ys[0], y + (drawn.x - x) / (ridge - x) * (drawn.peak_y - y), abs_tol=0.1)
