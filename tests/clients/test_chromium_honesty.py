"""No page says what is not so: after a late answer, a double click, a second tab, or a setting that cannot work."""

import pytest
from playwright.sync_api import expect

from tests.support.approvals import Asker, set_up_asking
from tests.support.browser import go, press, signed_in
from tests.support.oauth import App


@pytest.fixture(scope="module")
def bridge(new_bridge):
    bridge = new_bridge()
    set_up_asking(bridge)
    bridge.configure(oauth_enabled=True)
    return bridge.start()


@pytest.fixture(scope="module")
def page(browser, bridge):
    with signed_in(browser, bridge, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


def press_twice(page, name):
    """Click again once the server has acted on the first click, while the browser still shows the old page."""
    button = page.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()

    def lose_the_answer(route):
        route.fetch(max_redirects=0)
        route.fulfill(status=204)

    page.route(
        "**/admin/**", lambda route: lose_the_answer(route) if route.request.method == "POST" else route.fallback()
    )
    with page.expect_response(lambda answer: answer.status == 204):
        button.click()
    page.unroute("**/admin/**")
    button.click()


def open_client(page, name):
    go(page, "Clients")
    page.get_by_role("link", name=name, exact=True).click()


def test_a_record_shows_how_its_request_ended(page, bridge):
    client = Asker(bridge, "asker")
    denied, approved, lapsed = (client.ask(f"touch {name}")[0] for name in ("denied", "approved", "lapsed"))
    go(page, "Audit records")
    page.locator("#searchbar").fill("asker exec_command")
    press(page, "Search")
    expect(page.locator("#result_list .badge")).to_have_text(["Waiting"] * 3)

    go(page, "Audit records")
    page.get_by_role("link", name="The last hour").click()
    bridge.run("deny", denied)
    bridge.run("approve", approved)
    bridge.sql("UPDATE hermesbridge_approval SET lapses_at = '2020-01-01' WHERE public_id = ?", lapsed)
    rows = page.locator("#result_list tr", has_text="exec_command")
    expect(rows.locator(".badge")).to_have_text(["Not answered in time", "OK", "Denied"])
    expect(rows.last).to_contain_text("denied by the owner, in the terminal")


def test_a_second_click_reports_what_the_first_did(page, bridge):
    Asker(bridge, "twice").ask("echo ran >> trace")
    go(page, "Dashboard")
    press_twice(page, "Approve once")
    expect(page.locator(".messagelist li")).to_have_class(["success"])
    expect(page.locator(".messagelist")).to_contain_text("Approved once")

    press(page, "Turn the kill switch on")
    press(page, "Turn the kill switch off")
    press_twice(page, "Yes, open it")
    expect(page.locator(".messagelist .success")).to_contain_text("The kill switch is off")
    expect(page.locator(".messagelist .error")).to_have_count(0)

    go(page, "Audit records")
    switched = page.locator("#result_list .whole", has_text="Kill switch")
    expect(switched).to_have_text([f"Kill switch: {turn}. Done in the admin." for turn in ("on → off", "off → on")])


def test_a_mistyped_code_is_kept_and_a_new_token_signs_the_app_out(page, bridge):
    bridge.client(name="editor")
    bridge.run("oauth", "open")
    app = App(bridge, host=None, redirect_uri="http://127.0.0.1:1/callback")
    app.register()
    bridge.request("GET", app.address())
    [(code,)] = bridge.sql("SELECT code FROM hermesbridge_oauthrequest")
    go(page, "Dashboard")
    go(page, "OAuth grants")
    page.get_by_label("Code").fill(code[:-1])
    page.get_by_label("It acts as").select_option("editor")
    press(page, "Approve")
    expect(page.locator(".messagelist .error")).to_contain_text("No waiting sign-in")
    expect(page.get_by_label("Code")).to_have_value(code[:-1])
    page.get_by_label("Code").fill(code)
    press_twice(page, "Approve")
    expect(page.locator(".messagelist .success")).to_contain_text("Approved “Test app” as editor")

    open_client(page, "editor")
    page.get_by_role("link", name="New token…").click()
    expect(page.locator(".question")).to_contain_text("The app “Test app” is signed out")
    press_twice(page, "Make a new token")
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == bridge.run("client", "url", "editor").stdout.strip()
    assert bridge.sql("SELECT * FROM hermesbridge_oauthgrant") == []
    assert len(bridge.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE detail LIKE 'Given a new token%'")) == 1


def test_a_no_keeps_the_other_edits(page, bridge):
    bridge.client(name="careful")
    open_client(page, "careful")
    page.get_by_label("Rate limit").fill("77")
    page.get_by_label("Remote").check()
    press(page, "Save")
    press(page, "No, back to the form")
    expect(page.get_by_label("Rate limit")).to_have_value("77")
    terms = "SELECT rate_limit, remote FROM hermesbridge_client WHERE name = 'careful'"
    assert bridge.sql(terms) == [(None, False)]
    page.get_by_label("Remote").uncheck()
    press(page, "Save")
    expect(page.locator(".messagelist .success")).to_have_text("Saved careful.")
    assert bridge.sql(terms) == [(77, False)]


def test_a_root_that_another_tab_has_listed_and_a_default_that_is_not_listed_are_named(page, bridge, tmp_path):
    bridge.add_root(tmp_path)
    bridge.client(name="tabs")
    open_client(page, "tabs")
    expect(page.get_by_label("Rate limit")).to_be_visible()
    with page.context.new_page() as other:
        other.goto(page.url)
        for tab in (page, other):
            tab.get_by_role("button", name="Add another Listed root").click()
            tab.locator("#id_root_grants-0-root").select_option(label=str(tmp_path))
        page.get_by_label("Default root").first.select_option(str(bridge.folder / "project"))
        press(page, "Save")
        expect(page.locator(".messagelist .warning")).to_contain_text("not listed, so relative paths are refused")
        expect(page.locator("#result_list tr", has_text="tabs")).to_contain_text(tmp_path.name)
        press(other, "Save")
        expect(other.locator(".errorlist")).to_contain_text("is listed already")


def test_an_identity_that_cannot_work_is_not_saved_in_silence(page, bridge):
    bridge.sql("INSERT INTO identity_peer (name, is_owner) VALUES ('bob', 0)")
    go(page, "Identity settings")
    page.get_by_label("Fallback peer").fill("Bob")
    press(page, "Save")
    expect(page.locator(".errorlist")).to_contain_text("There is a peer bob already")

    page.goto(f"{bridge.url}/admin/identity/account/add/?platform=bridge&user_id=nobody&peer=1")
    press(page, "Save")
    expect(page.locator(".messagelist")).to_contain_text("No client is named nobody")
