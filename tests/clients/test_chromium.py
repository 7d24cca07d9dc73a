"""The owner in a real browser."""

import re

from playwright.sync_api import expect

from tests.support.browser import A_REFRESH_MS, refresh
from tests.support.processes import eventually


def test_the_owner_approves_a_folder_flips_the_kill_switch_and_undoes_a_change(page, bridge, tmp_path):
    (notes := tmp_path / "notes.txt").write_bytes(b"before\n")
    patch = "--- a/notes.txt\n+++ b/notes.txt\n@@ -1 +1 @@\n-before\n+after\n"
    client = bridge.client()
    bridge.configure(allow_patch=True)

    page.get_by_role("link", name="approve one here").click()
    page.get_by_label("Path").fill(str(tmp_path))
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("button", name="Yes, open it").click()
    page.get_by_role("link", name="Hermes Bridge").click()
    expect(page.locator(".checklist .done").first).to_contain_text("Approve a folder")
    assert client.call("apply_patch", patch=patch).code == "read_only"

    page.get_by_role("button", name="Turn the kill switch off").click()
    expect(page.locator(".opens-more")).to_contain_text("can change files")
    page.get_by_role("button", name="Yes, open it").click()
    expect(page.locator("#panel-kill_switch")).to_contain_text("Off")
    assert not client.call("apply_patch", patch=patch).is_error
    assert notes.read_bytes() == b"after\n"

    page.get_by_role("button", name="Undo").click()  # It comes by the page's own refresh.
    expect(page.locator(".messagelist")).to_contain_text("is undone")
    assert notes.read_bytes() == b"before\n"

    page.get_by_role("button", name="Turn the kill switch on").click()
    expect(page.locator("#panel-kill_switch")).to_contain_text("On")
    assert client.call("apply_patch", patch=patch).code == "read_only"


def test_a_refresh_does_not_take_a_button_from_under_the_pointer(page, bridge):
    page.get_by_role("button", name="Pause").hover()
    held = []
    page.route("**/admin/panels/", lambda route: held.append(route))
    page.clock.run_for(A_REFRESH_MS)
    eventually(lambda: page.title() and held, "a refresh")  # Playwright runs handlers only during its own calls.
    page.mouse.down()
    bridge.configure(paused=True)  # The answer that is on its way would put Resume there.
    with page.expect_request_finished():
        held[0].continue_()
    page.clock.run_for(A_REFRESH_MS)
    page.mouse.up()
    expect(page.locator(".messagelist")).to_contain_text("Paused.")


def test_a_refresh_keeps_the_focus_shows_text_as_text_and_uses_local_time(page, bridge):
    hostile = "<img src=x onerror=alert(1)>"
    page.locator("#panel-calls").get_by_role("link", name="All").focus()
    bridge.sql(
        "INSERT INTO hermesbridge_auditrecord (at, client, tool, subject, outcome, duration_ms) "
        "VALUES ('2020-07-01 12:00:00', 'codex', 'read', ?, 'ok', 1)",
        hostile,
    )
    refresh(page)
    expect(page.locator("#panel-calls")).to_contain_text(hostile)
    expect(page.locator("#panel-calls")).to_contain_text("Jul 1, 21:00")
    expect(page.locator("#panel-calls").get_by_role("link", name="All")).to_be_focused()


def test_signing_out_works_after_a_refresh_and_reaches_other_tabs(page, bridge):
    other = page.context.new_page()
    other.goto(bridge.run("login").stdout.strip())  # This ends the first tab's CSRF token.
    bridge.configure(paused=True)
    refresh(page)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", name="Logged out")).to_be_visible()
    expect(other).to_have_url(re.compile("/admin/login/"))
    assert bridge.sql("SELECT * FROM django_session") == []


def test_a_hidden_tab_asks_only_what_waits_and_a_stopped_server_is_noticed(page, bridge):
    expect(page.get_by_role("alert")).to_be_hidden()
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        const real = fetch;
        window.asked = 0;
        window.fetch = (...given) => ((asked += !given[0].endsWith("/waiting/")), real(...given));
    }""")
    page.clock.run_for(10 * A_REFRESH_MS)
    assert page.evaluate("asked") == 0
    bridge.stop()
    page.evaluate("delete document.hidden")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
