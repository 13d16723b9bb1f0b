"""Every page in a real browser, under gunicorn. The test plays the worker, to fill each section as it likes."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from npuq.models.job import Event
from npuq.models.request import Options, SweepSubmission
from npuq_service.pages.lists import PAGE_SIZE
from tests.service.pages.outcomes import MARKUP, finish_in_full, submission
from tests.support.browser_fixtures import sign_in, type_source
from tests.support.redis_fixtures import script
from tests.support.web_fixtures import Server

pytestmark = pytest.mark.browser

# The least contrast, as WCAG reckons it, of any text on the page with what lies behind it.
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (box) => (box ? [...behind(box.parentElement), getComputedStyle(box).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((element) => hasText(element) && element.checkVisibility())
    .map((element) => {
      const ratio = luminance([getComputedStyle(element).color]) / luminance(behind(element));
      return [Math.max(ratio, 1 / ratio), element.outerHTML.slice(0, 200)];
    }).sort((a, b) => a[0] - b[0])[0];
}"""
TOO_WIDE = """[...document.querySelectorAll("main *:not(.code *, .ace_editor *)")]
  .filter((box) => box.getBoundingClientRect().right > innerWidth).map((box) => box.outerHTML.slice(0, 80))"""

LINKS_OFF_THE_SCREEN = """[...document.querySelectorAll(".site :is(a, button), td.wide a")]
  .filter((link) => link.getBoundingClientRect().right > innerWidth).map((link) => link.outerHTML)"""


@pytest.fixture
def signed_in(page, server, tokens):
    sign_in(page, server.url, tokens["admin"])


def every_page(store, worker, text):
    jobs = store.jobs.sweep("ada", SweepSubmission(**dict(submission(text)), axes={"m": [text, 2], "n": [text, 2]}))
    first, second = (finish_in_full(store, worker, text) for _ in range(2))
    worker.claim()
    return [
        *("/", f"/?path={quote(text)}", "/pool", f"/sweeps/{jobs[0].sweep}", f"/compare?job={first}&job={second}"),
        *(f"/jobs/{first}", f"/jobs/{jobs[3].id}", f"/jobs/{first}/artifacts/{quote(text)}.cpp"),
        *(f"/submit?job={first}", f"/jobs/{first}/history", f"/?job={first}&user=bob"),
    ]


def test_markup_stays_text_on_every_page(page, server, signed_in, store, hand_worker):
    for path in every_page(store, hand_worker, MARKUP):
        assert page.goto(server.url + path).ok
        assert page.locator("main :is(img, script, #injected)").count() == 0, path
        fields = page.locator("main input").evaluate_all("(fields) => fields.map((field) => field.value)")
        assert MARKUP in " ".join([page.locator("main").text_content(), *fields]), path


def test_every_page_fits_a_phone_and_is_legible_in_light_and_dark(page, server, signed_in, store, hand_worker):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in [*every_page(store, hand_worker, "long_name_" * 12), "/login"]:
        page.goto(server.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, (path, page.evaluate(TOO_WIDE))
        assert page.evaluate(LINKS_OFF_THE_SCREEN) == [], path
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
            assert (red < 128) == (scheme == "dark")
            contrast, element = page.evaluate(LEAST_CONTRAST)
            assert contrast >= 4.5, (path, scheme, element)


def test_the_live_log_has_no_gap_or_repeat_and_stays_text(page, server, signed_in, store, hand_worker):
    job, lease = store.jobs.submit("ada", script()), hand_worker.claim()
    store.leases.renew(lease, [Event(type="log", text="before\n")])
    page.goto(f"{server.url}/jobs/{job.id}")
    store.leases.renew(lease, [Event(type="log", text=f"\x1b[1m{MARKUP}\n")], sent=1)
    expect(page.locator("#log samp")).to_have_text(f"before {MARKUP}")
    hand_worker.finish(lease)
    expect(page.locator("h1 .badge")).to_have_text("passed")
    expect(page.locator("#log samp")).to_have_text(f"before {MARKUP}")
    assert page.locator("main > *").evaluate_all("(all) => all.map((each) => each.id)") == [
        *("verdict", "code", "log", "reproduce")
    ]


def test_the_list_updates_itself_and_keeps_what_the_reader_did(page, server, signed_in, store, hand_worker):
    store.jobs.submit("ada", script(path="first.py"))
    page.reload()
    page.get_by_role("checkbox").check()
    page.get_by_label("User").fill("half typed")
    store.jobs.submit("ada", script(path="second.py"))
    expect(page.get_by_role("link", name="second.py")).to_be_visible()
    expect(page.get_by_role("checkbox", name="first.py")).to_be_checked()
    expect(page.get_by_label("User")).to_have_value("half typed")
    expect(page.get_by_label("User")).to_be_focused()


def test_a_new_job_leaves_the_keyboards_focus_where_it_was(page, server, signed_in, store, hand_worker):
    store.jobs.submit("ada", script(path="first.py"))
    page.reload()
    page.get_by_role("link", name="first.py").focus()
    store.jobs.submit("ada", script(path="second.py"))
    expect(page.get_by_role("link", name="second.py")).to_be_visible()
    expect(page.get_by_role("link", name="first.py")).to_be_focused()


def test_a_tick_outlasts_paging_filtering_and_clearing(page, server, signed_in, store, hand_worker):
    def press(name):
        with page.expect_navigation():
            page.get_by_role("button", name=name).click()

    for name in ("oldest", *["middle"] * PAGE_SIZE, "newest"):
        store.jobs.submit("ada", script(path=f"{name}.py"))
    page.reload()
    expect(page.get_by_role("button", name="Compare")).to_be_in_viewport()
    page.get_by_role("checkbox", name="newest.py").check()
    press("Compare")
    expect(page.get_by_role("alert")).to_have_text("A comparison takes two jobs, not 1.")
    page.get_by_label("File name").fill("midd")
    for name in ("Filter", "Clear", "Older"):
        press(name)
    page.get_by_role("checkbox", name="oldest.py").check()
    page.reload()
    press("Compare")
    expect(page.locator("#sides a")).to_have_text(["oldest.py", "newest.py"])


def test_a_double_click_submits_once(page, server, signed_in, store, hand_worker):
    def click_twice(name):
        """The first request gets through, and its reply is never shown."""
        button = page.get_by_role("button", name=name)
        button.evaluate("({form}) => fetch(form.action, {method: 'POST', body: new FormData(form)}).then(() => 0)")
        with page.expect_navigation():
            button.click()

    page.goto(f"{server.url}/submit")
    type_source(page, "print(1)")
    click_twice("Submit")
    hand_worker.finish(hand_worker.claim())
    click_twice("Run again")
    assert [job.state for job in store.jobs.list().jobs] == ["queued", "done"]


def test_a_draft_outlasts_a_revoked_token(page, server, signed_in, store, tokens, hand_worker):
    page.goto(f"{server.url}/submit")
    type_source(page, "print('draft')")
    store.tokens.revoke(store.tokens.find(tokens["admin"]).id)
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("was revoked")
    expect(page.get_by_role("alert")).not_to_contain_text("`")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in in a new tab").click()
    opened.value.get_by_label("Token").fill(tokens["bob"])
    opened.value.get_by_role("button", name="Sign in").click()
    expect(opened.value.locator(".site .user")).to_have_text("bob")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#code")).to_contain_text("print('draft')")


def test_edit_repeats_the_error_and_numbers_its_line(page, server, signed_in, store, hand_worker):
    job = store.jobs.submit("ada", script("pass\n" * 500))
    finding = {"code": "exception", "severity": "error", "message": "It broke.", "file": "job.py", "line": 400}
    hand_worker.finish(hand_worker.claim(), "runtime_error", findings=[finding])
    page.goto(f"{server.url}/submit?job={job.id}")
    expect(page.locator("#earlier")).to_contain_text("job.py:400 It broke.")
    expect(page.locator(".ace_gutter-cell.ace_error")).to_have_text("400")
    expect(page.locator(".ace_gutter-cell.ace_error")).to_be_in_viewport()


def test_a_live_page_says_when_the_service_is_away(window, tmp_path, redis_server, store, tokens, hand_worker):
    own, job = Server(tmp_path, redis_server.url).start(), store.jobs.submit("ada", script())
    with window.new_page() as page:
        try:
            sign_in(page, own.url, tokens["ada"])
            page.goto(f"{own.url}/jobs/{job.id}")
        finally:
            own.stop()
        expect(page.locator("#stale")).to_contain_text("does not answer")
        hand_worker.finish(hand_worker.claim())
        own.start(int(own.url.rpartition(":")[2]))
        try:
            expect(page.locator("h1 .badge")).to_have_text("passed")
            expect(page.locator("#stale")).to_be_hidden()
        finally:
            own.stop()


def test_large_text_on_a_phone_keeps_sign_out_on_the_screen(page, signed_in):
    page.set_viewport_size({"width": 320, "height": 640})
    page.evaluate("document.body.style.fontSize = '28px'")
    expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            assert target.evaluate("(element) => getComputedStyle(element).outlineStyle") != "none"
            return
    pytest.fail(f"Tab does not reach {target}")


def test_the_keyboard_alone_signs_in_submits_cancels_and_filters(page, server, tokens, hand_worker):
    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    page.goto(f"{server.url}/submit")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(tokens["ada"])
    press("Enter")
    tab_to(page, page.get_by_label("Edit Source"))
    page.keyboard.press("Enter")
    page.keyboard.type("print(1)")
    press("Control+Enter")
    tab_to(page, page.get_by_role("button", name="Cancel"))
    press("Enter")
    expect(page.locator("h1")).to_have_text("cancelled kernel.py")
    tab_to(page, page.get_by_role("link", name="Jobs"))
    press("Enter")
    tab_to(page, page.get_by_label("User"))
    page.keyboard.type("bob")
    press("Enter")
    assert "user=bob" in page.url
    expect(page.locator("#jobs")).to_contain_text("No job fits")


def test_a_link_to_a_line_survives_signing_in(page, server, tokens, store, hand_worker):
    link = f"{server.url}/jobs/{store.jobs.submit('ada', script()).id}#L1"
    page.goto(link)
    page.get_by_label("Token").fill(tokens["bob"])
    page.get_by_role("button", name="Sign in").click()
    expect(page).to_have_url(link)
    assert page.evaluate("document.cookie") == ""


def chosen(name, content):
    return {"name": name, "mimeType": "", "buffer": content}


def sent_files(store):
    [job, *_] = store.jobs.list().jobs
    return job.path, {file.path: len(file.content) for file in store.jobs.files(job.id)}


def test_the_form_keeps_everything_through_several_goes_a_mistake_and_back(
    page, server, signed_in, store, hand_worker, tmp_path
):
    (tmp_path / "pkg/__pycache__").mkdir(parents=True)
    for name, size in {
        "pkg/deep.py": 1,
        "pkg/__pycache__/deep.pyc": 1,
        "large.bin": 26_000_000,
        "huge.bin": 34_000_000,
    }.items():
        (tmp_path / name).write_bytes(b"#" * size)
    page.goto(f"{server.url}/submit")
    type_source(page, "import pkg.deep")
    for label, name, rows in (("Add files", "large.bin", 1), ("Add a folder", "pkg", 2), ("Add files", "huge.bin", 2)):
        page.get_by_label(label).set_input_files(tmp_path / name)
        expect(page.locator("#uploads code")).to_have_count(rows)
    expect(page.get_by_role("alert")).to_contain_text("was not added")
    page.get_by_label("Parameters").fill("m 1")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    page.get_by_label("Parameters").fill("m=1")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1 .badge")).to_have_text("queued")
    assert sent_files(store) == ("kernel.py", {"kernel.py": 15, "large.bin": 26_000_000, "pkg/deep.py": 1})
    page.go_back()
    page.get_by_role("button", name="Leave out large.bin").click()
    expect(page.get_by_label("Parameters")).to_have_value("m=1")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1 .badge")).to_have_text("queued")
    assert sent_files(store) == ("kernel.py", {"kernel.py": 15, "pkg/deep.py": 1})


def test_the_form_asks_which_file_to_run_and_works_without_scripts(window, server, store, tokens, hand_worker):
    with window.browser.new_context(java_script_enabled=False) as context, context.new_page() as page:
        page.goto(f"{server.url}/submit")
        page.get_by_label("Token").fill(tokens["ada"])
        page.keyboard.press("Enter")
        page.get_by_label("Add files").set_input_files([chosen("a.py", b"1"), chosen("b.py", b"22")])
        page.get_by_role("button", name="Submit").click()
        expect(page.get_by_role("alert")).to_contain_text("not clear which file")
        page.get_by_label("File to run").fill("b.py")
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("h1 .badge")).to_have_text("queued")
        assert sent_files(store) == ("b.py", {"a.py": 1, "b.py": 2})
        page.go_back()
        expect(page.get_by_role("checkbox", name="Leave out a.py")).to_be_visible()


def test_the_editor_indents_and_marks_both_lines_of_a_hazard(page, server, signed_in, store, hand_worker):
    store.jobs.submit("ada", submission("add"))
    page.goto(f"{server.url}/submit?job={finish_in_full(store, hand_worker, 'add')}")
    expect(page.locator(".source .ace_gutter-cell.ace_error")).to_have_text(["1", "2"])
    type_source(page, "if 1:")
    page.keyboard.type("\nif 2:\n\tpass")
    expect(page.locator("#source")).to_have_value("if 1:\n    if 2:\n            pass")


def test_a_read_only_user_is_offered_only_what_they_can_do(page, server, store, hand_worker):
    job = store.jobs.submit("ada", script())
    hand_worker.finish(hand_worker.claim())
    sign_in(page, server.url, store.tokens.create("guest", "read-only"))
    page.goto(f"{server.url}/jobs/{job.id}")
    expect(page.locator(".site .role")).to_have_text("read-only")
    expect(page.locator(".site nav a, #verdict .actions :is(a, button)")).to_have_text(["Jobs", "Pool", "Compare"])


def test_the_list_goes_back_and_a_lone_tick_stays_on_its_page(page, server, signed_in, store, hand_worker):
    for name in ("oldest", "oldest", *["middle"] * PAGE_SIZE, *["newest"] * PAGE_SIZE):
        store.jobs.submit("ada", script(path=f"{name}.py"))
    page.reload()
    for button, first in (("Older", "middle"), ("Older", "oldest"), ("Compare", "oldest"), ("Newer", "middle")):
        with page.expect_navigation():
            page.get_by_role("button", name=button).click()
        assert page.locator("td.wide a").first.text_content() == f"{first}.py"


def searched(store, worker, points, axes, time):
    jobs = store.jobs.sweep("ada", SweepSubmission(path="a.py", source="", axes=axes, options=Options(points=points)))
    for job in jobs:
        estimate = {"bound_us": 1.0, "low_us": 1.0, "high_us": time(**job.params)}
        worker.finish(worker.claim(), kernels=[{"name": "k", "launches": 1, "estimate": estimate}])
    return jobs


def test_each_point_has_its_own_scale_ties_are_said_and_every_dot_can_be_reached(
    page, server, signed_in, store, hand_worker
):
    jobs = searched(store, hand_worker, [{"m": 1}, {"m": 900}], {"a": [1, 2, 3], "b": [1, 2, 3]}, lambda m, a, b: m * a)
    page.goto(f"{server.url}/sweeps/{jobs[0].sweep}")
    expect(page.locator("#winners tr").first).to_contain_text("tied with")
    expect(page.locator("#plot h3 code")).to_have_text(["m=1", "m=900"])
    page.locator("#plot").scroll_into_view_if_needed()
    reached = page.locator("circle").evaluate_all(
        "(dots) => dots.filter((dot) => { const box = dot.getBoundingClientRect();"
        " return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === dot }).length"
    )
    assert reached == len(jobs)
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("alert")).to_have_text("A comparison takes two jobs, not 1.")
    page.get_by_role("checkbox").nth(3).check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#sides")).to_contain_text("2.0× that of A")


def test_one_axis_is_drawn_as_lines_across_the_points(page, server, signed_in, store, hand_worker):
    points = [{"m": size, "n": size + 1, "k": 2 * size} for size in (1, 2, 3, 400)]
    jobs = searched(store, hand_worker, points, {"tile": [64, 128]}, lambda m, n, k, tile: m * tile)
    page.goto(f"{server.url}/sweeps/{jobs[0].sweep}")
    expect(page.locator(".plot .legend li")).to_have_text(["tile=64", "tile=128"])
    heights = page.locator("circle").evaluate_all("(dots) => dots.map((dot) => dot.getAttribute('cy'))")
    assert (len(heights), len(set(heights))) == (8, 2)
    waiting = store.jobs.sweep("ada", SweepSubmission(path="a.py", source="", axes={"a": [1, 2]}))
    page.goto(f"{server.url}/sweeps/{waiting[0].sweep}")
    expect(page.locator("#points td.wide").first).to_contain_text("waiting for an emulator slot")
