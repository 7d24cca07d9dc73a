"""Editing in a real browser: nothing opens unasked, and what is saved has an effect or says why not."""

import re
import socket

from playwright.sync_api import expect

from tests.support.browser import go, press


def saved(page):
    press(page, "Save")
    expect(page.locator(".messagelist")).to_contain_text(re.compile("Saved |Added "))


def test_back_then_save_leaves_the_kill_switch_on(page, bridge):
    bridge.configure(read_only=False)
    go(page, "Bridge settings")
    expect(page.get_by_label("Kill switch", exact=True)).not_to_be_checked()
    go(page, "Dashboard")
    press(page, "Turn the kill switch on")
    expect(page.locator(".messagelist")).to_contain_text("The kill switch is on")
    page.go_back()
    page.go_back()
    page.get_by_label("Retention days").fill("7")
    expect(page.get_by_label("Kill switch", exact=True)).to_be_checked()
    saved(page)
    assert bridge.sql("SELECT read_only, retention_days FROM hermesbridge_bridgesettings") == [(1, 7)]


def test_back_or_an_older_tab_gives_a_limited_client_nothing_back(page, bridge, tmp_path):
    for name in ("alpha", "beta"):
        (tmp_path / name).mkdir()
        bridge.add_root(tmp_path / name)
    client = bridge.client("--allow", "workbench,delegate", "--may-approve", name="desk")
    go(page, "Clients")
    page.get_by_role("link", name="desk").click()
    expect(page.locator("#reach")).to_contain_text("beta")
    older = page.context.new_page()
    older.goto(page.url)

    page.get_by_text("Add another Listed root").click()
    page.locator("[name=root_grants-0-root]").select_option(label=str(tmp_path / "alpha"))
    page.get_by_role("checkbox", name="May approve").uncheck()
    saved(page)
    page.go_back()
    page.get_by_label("Soft errors").check()
    saved(page)
    older.get_by_label("Read-only").check()
    saved(older)

    assert client.call("read", paths=str(tmp_path / "beta")).code == "outside_roots"
    assert bridge.sql("SELECT may_approve FROM a2a_delegationgrant") == [(0,)]
    assert bridge.sql("SELECT soft_errors, read_only FROM hermesbridge_client") == [(1, 1)]


def test_deleting_a_root_that_keeps_a_folder_shut_asks_first(page, bridge, tmp_path):
    (secrets := tmp_path / "secrets").mkdir()
    bridge.add_root(tmp_path)
    bridge.add_root(secrets, enabled=False)
    client = bridge.client(name="desk")
    go(page, "Roots")
    page.get_by_role("link", name=str(secrets)).click()
    page.get_by_role("link", name="Delete").click()
    press(page, "Delete it")
    expect(page.locator(".opens-more")).to_contain_text(f"desk can read {secrets}")
    page.get_by_role("link", name="No, leave it").click()
    assert client.call("read", paths=str(secrets)).code == "protected_path"

    press(page, "Delete it")
    press(page, "Yes, open it")
    expect(page.locator(".messagelist")).to_contain_text("Deleted ")
    assert not client.call("read", paths=str(secrets)).is_error


def test_a_secret_outlasts_a_mistake_and_the_page_says_why_molecule_does_not_work(page, bridge):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        go(page, "Molecule settings")
        page.get_by_label("Answer Molecule").check()
        page.get_by_label("Hermes profile").fill("nobody")
        page.get_by_label("Shared secret").fill("a-secret-that-is-long")
        page.get_by_label("Port").fill("0")
        press(page, "Save")
        expect(page.locator(".errorlist")).to_be_visible()
        page.get_by_label("Port").fill(str(taken.getsockname()[1]))
        press(page, "Save")
        expect(page.locator(".opens-more")).to_contain_text("lets Molecule's peers give tasks")
        press(page, "Yes, open it")
        expect(page.locator("#health")).to_contain_text("the port is taken")
        expect(page.locator("#health")).to_contain_text("Hermes has no profile 'nobody'")
    assert bridge.sql("SELECT molecule_secret FROM molecule_moleculesettings") == [("a-secret-that-is-long",)]

    page.go_back()
    expect(page.get_by_label("Answer Molecule")).to_be_checked()  # Not the browser's offer to send the form again.
    go(page, "Workbench settings")
    page.get_by_label("Allow patches").check()
    saved(page)
    expect(page.locator(".messagelist")).to_contain_text("does nothing while the kill switch is on")


def test_a_form_outlasts_a_new_sign_in_and_a_press_while_signed_out_is_explained(page, bridge):
    go(page, "Bridge settings")
    other = page.context.new_page()
    bridge.sql("DELETE FROM django_session")
    other.goto(bridge.run("login").stdout.strip())
    page.get_by_label("Retention days").fill("7")
    saved(page)

    other.route("**/admin/panels/", lambda route: route.abort())  # Its refresh would notice the sign-out first.
    bridge.sql("DELETE FROM django_session")
    press(other, "Pause")
    expect(other.locator(".messagelist")).to_contain_text("signed out, so nothing was done")
    assert other.url.endswith("/admin/login/?next=%2Fadmin%2F")

    page.refusals += [404, 405]
    page.goto(bridge.run("login").stdout.strip())
    for path, heading in (("switch/paused/", "Nothing was done"), ("tools/rot/", "No such page")):
        page.goto(f"{bridge.url}/admin/{path}")
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    assert bridge.sql("SELECT paused FROM hermesbridge_bridgesettings") == [(0,)]
