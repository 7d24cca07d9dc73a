"""An owner pairs an app in real Chromium, while the app's sign-in page waits with JavaScript off."""

from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

from tests.support.browser import go, press
from tests.support.loopback import Handler, Server
from tests.support.oauth import App


class _Callback(Handler):
    def do_GET(self):
        self.send_json(200, {})


def test_the_sign_in_page_goes_on_by_itself_once_the_code_is_typed(browser, page, bridge):
    bridge.client(name="editor")
    bridge.configure(oauth_enabled=True)
    page.reload()
    go(page, "OAuth grants")
    press(page, "Open pairing for ten minutes")
    expect(page.locator("#pairing")).to_contain_text("Open until")

    with closing(Server(_Callback)) as callback, browser.new_context(java_script_enabled=False) as elsewhere:
        callback.start()
        app = App(bridge, host=None, redirect_uri=f"http://127.0.0.1:{callback.server_port}/callback")
        app.register()
        sign_in = elsewhere.new_page()
        sign_in.goto(bridge.url + app.address())
        page.get_by_label("Code").fill(sign_in.locator("#code").inner_text())
        page.get_by_label("It acts as").select_option("editor")
        press(page, "Approve")
        sign_in.wait_for_url(f"{app.redirect_uri}?*")
        assert app.trade(dict(parse_qsl(urlsplit(sign_in.url).query))["code"]).status_code == 200

    page.get_by_role("link", name="Test app").click()
    press(page, "Revoke")
    expect(page.locator(".messagelist")).to_contain_text("Revoked “Test app” as editor.")
    assert app.refresh().json()["error"] == "invalid_grant"
