"""A person's way through the pages, on a real pool."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from npuq import Options
from tests.support.browser_fixtures import sign_in, type_source
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import needs_triton

pytestmark = pytest.mark.browser

GEMM, A2_GEMM = ((KERNELS / name).read_text() for name in ("gemm_relu.py", "a2_gemm.py"))


@pytest.fixture(autouse=True)
def signed_in(page, pool):
    sign_in(page, pool.url, pool.token)


def badge(page):
    return page.locator("h1 .badge")


def paste(page, source):
    page.get_by_role("link", name="Submit").click()
    type_source(page, source)
    page.get_by_role("button", name="Submit").click()


def edited(old, new):
    assert old in GEMM
    return GEMM.replace(old, new)


def test_an_example_goes_from_queued_to_passed_without_a_reload(page, pool, tmp_path):
    (tmp_path / "hold.py").write_text("import time\nprint('holding', flush=True)\ntime.sleep(600)\n")
    with pool.client() as client:
        holder = client.submit(tmp_path / "hold.py")
        try:
            next(holder.logs(follow=True))
            page.get_by_role("link", name="Submit").click()
            page.get_by_role("link", name="gemm_relu.py").first.click()
            expect(page.get_by_label("Parameters")).to_have_value("m=256")
            page.get_by_role("button", name="Submit").click()
            expect(badge(page)).to_have_text("queued")
            expect(page.locator(".summary")).to_contain_text("Number 1 in the queue")
            page.evaluate("window.isSamePage = true")
        finally:
            holder.cancel()

    expect(badge(page)).to_have_text("passed")
    assert page.evaluate("window.isSamePage")
    assert page.title().startswith("passed")
    expect(page.locator(".ran-on")).to_contain_text("Emulator, not an NPU")
    expect(page.locator(".pane", has_text="Generated Ascend C")).to_contain_text("gemm_relu_kernel")
    expect(page.locator(".memory")).to_contain_text("L0C")
    expect(page.locator("#log")).to_contain_text("matches torch at m=256")
    expect(page.locator(".latency")).to_have_count(0)


def test_a_running_job_shows_its_output_and_is_cancelled(page):
    paste(page, "import time\nprint('<b>矩阵</b>', flush=True)\ntime.sleep(600)\n")
    try:
        expect(page.locator("#log samp")).to_have_text("<b>矩阵</b>")
        expect(badge(page)).to_have_text("running")
    finally:
        page.get_by_role("button", name="Cancel").click()
    expect(badge(page)).to_have_text("cancelled")
    expect(page.locator("#log samp")).to_have_text("<b>矩阵</b>")


def test_an_uploaded_mismatch_shows_which_tiles_are_wrong(page):
    source = edited("T.max(half[i, j], 0)", "T.max(half[i, j], -1)")
    page.get_by_role("link", name="Submit").click()
    page.get_by_label("Add files").set_input_files({"name": "内核.py", "mimeType": "", "buffer": source.encode()})
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1")).to_have_text("mismatch 内核.py")
    expect(page.locator(".error-map rect.wrong").first).to_be_visible()
    expect(page.locator(".line.marked")).to_contain_text("assert_close")


def test_a_compile_error_is_shown_at_its_line(page, pool):
    paste(page, edited("with T.SimtVF(threads=128):", "if True:"))
    expect(badge(page)).to_have_text("compile error")
    with pool.client() as client:
        finding = client.job(page.url.rpartition("/")[2]).result().findings[0]
    page.get_by_role("link", name=f"kernel.py:{finding.line}").first.click()
    line = page.locator(".line.marked:target")
    expect(line).to_have_text(finding.source)
    expect(line).to_be_in_viewport()
    expect(page.locator(".line.marked + .remark")).to_contain_text("VF block")
    expect(page.get_by_role("region", name="Compile log")).to_be_visible()


def test_a_load_wholly_outside_its_tensor_is_marked(page):
    paste(page, edited("A[row, step", "A[row + 1000, step"))
    expect(badge(page)).to_have_text("mismatch")
    expect(page.locator(".line.marked")).to_contain_text(["A[row + 1000", "assert_close"])
    page.reload()
    page.locator("#code").scroll_into_view_if_needed()
    expect(page.locator(".line.marked").first).to_be_in_viewport()


def test_an_index_past_its_row_is_named_as_it_was_written(page):
    paste(page, edited("T.max(half[i, j], 0)", "T.max(half[i, j + 1], 0)"))
    expect(page.locator(".summary")).to_contain_text("Index [0, 256] lies outside")


def test_a_hazard_marks_both_its_lines_and_draws_its_pipes(page):
    source = (KERNELS / "a2_saxpy.py").read_text()
    paste(page, "".join(line for line in source.splitlines(True) if '("mte2", "v"' not in line))
    expect(badge(page)).to_have_text("mismatch")
    figure = page.locator(".hazard").first
    expect(figure).to_have_text(re.compile(r"MTE2\s+writes x at line \d+\s+no flag\s+V\s+reads x at line \d+"))
    for link, statement in zip(figure.get_by_role("link").all(), ("T.copy(X", "T.tile.mul"), strict=True):
        link.click()
        expect(page.locator(".line.marked:target")).to_contain_text(statement)


def test_a_profile_is_drawn_as_an_estimate_whose_bars_lead_to_lines(page, pool):
    with pool.client() as client:
        result = client.submit(KERNELS / "gemm_relu.py", options=Options(profile=True)).result()
    page.goto(result.url)
    expect(page.locator(".grounds b")).to_have_text(["100% of the output", "checked", "TileLang's lowering"])
    expect(page.locator(".work")).to_contain_text(f"{2 * 256 * 512 * 512:,} FLOP")
    expect(page.locator(".estimate")).to_contain_text("Estimate, not a measurement")
    assert result.kernels[0].estimate.bottleneck == "vector V"
    expect(page.locator(".lanes .name.bottleneck")).to_have_text(["vector 0 V", "vector 1 V"])
    expect(page.locator(".roofline")).to_contain_text("estimated")
    page.get_by_role("img", name="cube M", exact=True).locator("rect").first.click()
    expect(page.locator(".line:target")).to_contain_text("T.gemm")


@pytest.mark.parametrize(
    ("name", "sweep"), [("gemm_relu.py", "block_k=1024, 128"), ("a2_saxpy.py", "tile=65536, 256")], ids=["950", "a2"]
)
def test_a_kernel_that_does_not_fit_is_plotted_over_the_limit(page, pool, name, sweep):
    page.goto(f"{pool.url}/submit?example={name}")
    page.get_by_label("Sweep").fill(sweep)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#heading")).to_contain_text("1 compile error 1 passed")
    plot = page.locator(".plot").filter(has_text="Fullest on-chip memory")
    fits, overflows, limit = (
        plot.locator(each).bounding_box()["y"] for each in ("circle >> nth=0", "circle.not-passed", ".limit")
    )
    assert overflows < limit - 20 < fits


def test_a_sweep_with_nothing_on_the_chip_has_a_plot(page, pool):
    page.goto(f"{pool.url}/submit?example=axpy.py")
    page.get_by_label("Parameters").fill("alpha=0.5")
    page.get_by_label("Sweep").fill("rows=8, 16, 32")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("circle")).to_have_count(3)
    expect(page.locator("#plot h3")).to_have_text("Estimate, high end")


def test_the_live_log_goes_on_past_the_part_that_is_kept_whole(page):
    paste(page, "import time\nprint('.' * 7_000_000)\nprint('still here', flush=True)\ntime.sleep(600)\n")
    try:
        expect(page.locator("#log samp")).to_contain_text("Latest line:] still here")
    finally:
        page.get_by_role("button", name="Cancel").click()
    expect(badge(page)).to_have_text("cancelled")


def test_a_job_with_an_8_mib_log_opens_without_loading_it_all(page, pool):
    paste(page, "for index in range(84_000):\n    print(f'line {index}'.ljust(99, '.'))\n")
    expect(badge(page)).to_have_text("unverified")
    assert len(page.reload().body()) < 200_000
    expect(page.locator("#log")).to_contain_text("line 83999")
    whole = page.request.get(pool.url + page.get_by_role("link", name="Open all of it").get_attribute("href"))
    assert len(whole.body()) > 8_000_000


@pytest.mark.parametrize(
    ("old", "new"), [("B[column, step", "B[row, step"), ("half[i, j] = ", "half[i, 0] = ")], ids=["load", "store"]
)
def test_the_headline_and_the_editor_lead_to_the_line_behind_a_failed_check(page, old, new):
    line = GEMM[: GEMM.index(old)].count("\n") + 1
    paste(page, edited(old, new))
    expect(page.locator(".summary a").first).to_have_text(f"kernel.py:{line}")
    page.get_by_role("link", name="Edit").click()
    expect(page.locator("#earlier .message").first).to_contain_text(f"kernel.py:{line}")
    expect(page.locator(".ace_gutter-cell.ace_info", has_text=str(line))).to_be_in_viewport()


@pytest.mark.parametrize(
    ("example", "ground", "stage", "pane"),
    [
        ("kernelbench/solution.py", "in three runs", "judging", "Generated Ascend C"),
        pytest.param("triton_add.py", "Triton's lowering", "compiling", "Generated IR", marks=needs_triton),
        ("gemm_relu.py", "ran again with", "controls", "Generated Ascend C"),
    ],
)
def test_a_pair_a_triton_job_and_a_control_say_what_they_rest_on(page, pool, example, ground, stage, pane):
    page.goto(f"{pool.url}/submit?example={example}")
    if stage == "controls":
        type_source(page, edited("gemm_relu(a, b), torch.relu(", "gemm_relu(a, b) + 1, 1 + torch.relu("))
    page.get_by_role("button", name="Submit").click()
    expect(badge(page)).to_have_text("passed")
    for part, text in ((".grounds", ground), (".timings", stage), ("#code", pane)):
        assert text in page.locator(part).text_content()


def test_a_history_follows_each_branch(page, cli):
    def commit(branch, block_k, function="gemm", *more):
        git("checkout", "-qB" if branch not in branches else "-q", branch)
        branches.add(branch)
        source = A2_GEMM.replace("128, 128, 64", f"128, 128, {block_k}").replace("gemm(", f"{function}(")
        cli.write("gemm.py", f"{source}# {len(jobs)}")
        git("add", ".")
        git("commit", "-qm", "A step")
        jobs.append(cli.json("submit", "gemm.py", *more))

    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words], cwd=cli.folder, check=True
        )

    def moves():
        rows = page.locator("#jobs tbody tr").all()[::-1]
        return ["".join(row.locator("[data-title='On-chip memory'] .move").all_text_contents()) for row in rows]

    jobs, branches = [], set()
    git("init", "-q")
    for step in [("main", 64), ("feature", 16), ("main", 64), ("feature", 16), ("main", 32, "renamed")]:
        commit(*step)
    git("checkout", "-q", jobs[0]["labels"]["commit"])
    cli("submit", "gemm.py")
    cli("submit", "gemm.py", "--label", "repository=another", "--label", "branch=main")
    commit("main", 32, "renamed", "--profile")
    page.goto(f"{jobs[0]['url']}/history")
    assert moves() == ["", "-25%", "", "", "-17%", "", ""]
    expect(page.locator("#heading")).to_contain_text("only under --profile")
    expect(page.locator(".plot", has_text="On-chip memory").locator(".legend li")).to_have_text(["main", "feature"])
    page.goto(f"{jobs[0]['url']}/history?label=branch=feature")
    assert moves() == ["-25%", ""]


def test_a_search_of_a_kernel_with_a_workspace_names_its_winner(page, cli):
    jobs = cli.json("submit", KERNELS / "a2_batched_gemm.py", "-p", "batch=1", "--sweep", "BLOCK_M=32,64")
    page.goto(jobs[0]["url"].replace(f"jobs/{jobs[0]['id']}", f"sweeps/{jobs[0]['sweep']}"))
    expect(page.locator("#winners a").first).to_contain_text("BLOCK_M=")
