"""The system's own Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)
A_REFRESH_MS = 3000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
]


@contextmanager
def chromium(user_home):
    binary = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert binary, "Install Chromium (`apt-get install chromium`), or name it in CHROMIUM."
    with sync_playwright() as playwright:
        environment = {"PATH": os.environ["PATH"], "HOME": str(user_home)}
        browser = playwright.chromium.launch(executable_path=binary, args=OFFLINE, env=environment)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def signed_in(browser, bridge, **options):
    """Give a page that came in by the link. Its clock can be moved on, so that no test waits for a refresh.

    A script's error, a request to another host, and a status of 400 or more that is not in `page.refusals` fail.
    """
    problems, refusals = [], []
    with browser.new_context(timezone_id="Asia/Tokyo", **options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("request", lambda request: request.url.startswith(bridge.url) or problems.append(request.url))
        context.on(
            "response", lambda answer: answer.status < 400 or answer.status in refusals or problems.append(answer.url)
        )
        context.clock.install()
        page = context.new_page()
        page.refusals = refusals
        page.goto(bridge.run("login").stdout.strip())
        yield page
    assert problems == []


def refresh(page):
    with page.expect_response("**/admin/panels/") as answer:
        page.clock.run_for(A_REFRESH_MS)
    answer.value.finished()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    """Open a page from the menu, unfolding its section if need be."""
    link = page.locator("#menu").get_by_role("link", name=name, exact=True, include_hidden=True)
    if link.is_hidden():
        link.locator("xpath=../summary").click()
    link.click()
