"""The admin's session, beside another server on this machine."""

import re
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import loopback
from tests.support.browser import press

PASSWORD = "a long walk by the canal"


@pytest.fixture(scope="module")
def bridge(new_bridge, dead_url):
    bridge = new_bridge()
    (project := bridge.folder / "project").mkdir()
    bridge.configure(hermes_api_url=dead_url)
    bridge.run("setup", project, "--yes", "--connect", "codex")
    return bridge.start()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def neighbour(bridge):
    """The owner's own Django project. It keeps what it is sent, and its page links to the bridge."""

    class Handler(loopback.Handler):
        def do_GET(self):
            server.seen.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<a href="{bridge.url}/admin/tools/root/?o=1#menu">The bridge</a>'.encode())

    with closing(loopback.Server(Handler)) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.start()
        yield server


def sign_in(page, bridge):
    page.goto(bridge.run("login").stdout.strip())
    expect(page.locator("#panel-kill_switch")).to_be_visible()


def test_what_another_server_is_sent_opens_nothing(page, bridge, neighbour):
    sign_in(page, bridge)
    page.goto(page.url.replace(bridge.url, neighbour.url))
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    cookies = neighbour.seen[0]["Cookie"]
    assert "hermesbridge_session" in cookies
    stolen = {"Cookie": cookies, "Origin": bridge.url, "X-CSRFToken": re.search(r"_csrf=(\w+)", cookies)[1]}
    with httpx.Client(base_url=bridge.url, headers=stolen, trust_env=False) as thief:
        assert thief.get("/admin/").headers["Location"].startswith("/admin/login/")
        for headers in ({"Accept": "text/html"}, {"Accept": "text/html", "X-Session-Key": "none"}):
            assert "project" not in thief.get("/admin/tools/root/", headers=headers).text
        # A refused form begins a session of the thief's own, whose key does not fit the owner's cookie.
        own_key = re.search(r'data-key="(\w+)"', thief.post("/admin/switch/paused/", data={"value": "true"}).text)[1]
        thief.post("/admin/switch/paused/", data={"value": "true", "_session_key": own_key})
    assert bridge.sql("SELECT paused FROM hermesbridge_bridgesettings") == [(False,)]

    page.get_by_role("link", name="The bridge").click()
    expect(page.locator("#result_list")).to_contain_text("project")
    assert page.url == f"{bridge.url}/admin/tools/root/?o=1#menu"
    page.go_back()
    expect(page.get_by_role("link", name="The bridge")).to_be_visible()


def test_a_link_opens_in_a_new_tab_and_after_a_password(page, bridge):
    link = f"{bridge.url}/admin/hermesbridge/approval/"
    bridge.run("createsuperuser", "--noinput", "--username", "second", "--email", "a@example.com")
    script = f"user = User.objects.get(username='second'); user.set_password({PASSWORD!r}); user.save()"
    bridge.run("shell", "--command", script)
    page.goto(link)
    page.get_by_label("Username").fill("second")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Log in")
    expect(page).to_have_url(link)
    tab = page.context.new_page()
    tab.goto(link)
    expect(tab.locator("#menu")).to_be_visible()
    press(page, "Log out")
    expect(page.locator("#menu")).to_be_hidden()
    tab.reload()
    expect(tab.get_by_label("Password")).to_be_visible()


def test_djangos_own_widgets_work_and_no_address_holds_the_key(page, bridge):
    bridge.run("client", "add", "robot", "--peer", "marvin")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    sign_in(page, bridge)
    page.goto(f"{bridge.url}/admin/identity/account/add/")
    page.locator(".select2-selection").click()
    expect(page.get_by_role("option", name="marvin")).to_be_visible()
    page.goto(f"{bridge.url}/admin/identity/account/")
    page.locator("#searchbar").fill("robot")
    press(page, "Search")
    expect(page).to_have_url(re.compile("q=robot"))
    key = page.evaluate("localStorage.hermesbridge_key")
    assert not [address for address in addresses if key in address]
