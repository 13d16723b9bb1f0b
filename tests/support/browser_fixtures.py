"""The system's Chromium, driven by Playwright."""

import shutil

import pytest

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def window():
    """Not for the whole session: while it is open, Playwright holds this thread's event loop."""
    from playwright.sync_api import expect, sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium on PATH (apt install chromium)")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=program).new_context()
        context.set_default_timeout(PATIENCE_MS)
        context.new_page()  # Keeps the window open: a new one costs more than most tests do.
        yield context


@pytest.fixture
def page(window):
    """The test fails if the page logs an error or a warning, opens a dialog, or asks anything of another host."""
    complaints = []
    window.clear_cookies()
    with window.new_page() as tab:
        tab.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or complaints.append(request.url))
        yield tab
    assert complaints == []


def type_source(page, text):
    """In the place of what the form's editor holds."""
    page.locator(".source .ace_content").click()
    page.keyboard.press("Control+a")
    page.evaluate("(text) => ace.edit(document.querySelector('.source .ace_editor')).onPaste(text)", text)


def sign_in(page, url, token):
    """By the link that `npuq up` prints."""
    page.goto(f"{url}/login#token={token}")
    page.wait_for_url(f"{url}/")
