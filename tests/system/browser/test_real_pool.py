"""A person's way through the pages, on a real pool."""

import pytest
from playwright.sync_api import expect

from tests.support.browser_fixtures import sign_in
from tests.support.helpers import KERNELS

GEMM = (KERNELS / "gemm_relu.py").read_text()


@pytest.fixture(autouse=True)
def signed_in(page, pool):
    sign_in(page, pool.url, pool.token)


def badge(page):
    return page.locator("h1 .badge")


def paste(page, source):
    page.get_by_role("link", name="Submit").click()
    page.get_by_label("Source").fill(source)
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
    page.get_by_label("Or upload").set_input_files({"name": "内核.py", "mimeType": "", "buffer": source.encode()})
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


def test_a_job_with_an_8_mib_log_opens_without_loading_it_all(page, pool):
    paste(page, "for index in range(84_000):\n    print(f'line {index}'.ljust(99, '.'))\n")
    expect(badge(page)).to_have_text("unverified")
    assert len(page.reload().body()) < 200_000
    expect(page.locator("#log")).to_contain_text("line 83999")
    whole = page.request.get(pool.url + page.get_by_role("link", name="Open all of it").get_attribute("href"))
    assert len(whole.body()) > 8_000_000
