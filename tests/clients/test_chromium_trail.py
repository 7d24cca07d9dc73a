"""The owner answers requests in a real browser, and reads there what came of each call."""

import re

from playwright.sync_api import expect

from tests.support.approvals import Asker, set_up_asking
from tests.support.browser import go, press
from tests.support.processes import eventually


def test_a_double_click_approves_only_the_request_that_was_read(page, bridge):
    project, client = set_up_asking(bridge), Asker(bridge, "desk")
    go(page, "Roots")
    _, first = client.ask(f"echo {'x' * 570} > first # \u202e")
    client.ask("touch second")
    page.clock.run_for(5000)
    expect(page).to_have_title(re.compile(r"^\(2\) "))
    expect(page.locator("#menu [data-count='2']")).to_have_text("Approvals")

    go(page, "Dashboard")
    request = page.locator("form.approval", has_text="> first")
    expect(request.locator("pre")).to_contain_text(f"{'x' * 570} > first")
    expect(request.locator("pre mark")).to_have_text("\\u202e")
    request.get_by_role("button", name="Approve once").hover()
    expect(request.get_by_role("button", name="Approve once")).to_be_enabled()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    request.get_by_role("button", name="Approve once").click()
    expect(page.locator(".messagelist")).to_contain_text("echo xxx")
    page.get_by_role("button", name="Approve once").click(force=True)
    page.clock.resume()
    press(page, "Deny")
    expect(page.locator(".messagelist")).to_contain_text("touch second")
    assert client.end_of(first)["exit_code"] == 0
    assert [file.name for file in project.iterdir()] == ["first"]


def test_the_trail_tells_what_was_refused_and_why_and_leads_to_each_change(page, bridge, tmp_path):
    for project in ("shop", "blog"):
        (tmp_path / project).mkdir()
        (tmp_path / project / "README.md").write_text("old\n")
        bridge.add_root(tmp_path / project)
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True)
    client = bridge.client(name="desk")
    client.call("read", paths=["README.md", ".env"])
    client.call("exec_command", cmd="rm -r d/zz")
    for project in ("shop", "blog"):
        client.call("edit", paths=["README.md"], old="old", new="new \u202e", workdir=str(tmp_path / project))

    go(page, "Clients")
    page.get_by_role("link", name="desk").click()
    press(page, "Revoke it")
    expect(page.locator("#content")).to_contain_text("Revoked.")
    for _ in range(3):
        assert client.rest("GET", "status").status_code == 401
    eventually(lambda: bridge.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE outcome = 'unauthorized'"))
    page.get_by_role("link", name="Its calls").click()
    rows = page.locator("#result_list tbody tr")
    expect(rows.filter(has_text="Not let in")).to_contain_text("Client desk is revoked")
    expect(rows.filter(has_text="Partly refused")).to_contain_text(".env is protected")

    rows.get_by_role("link", name="Make it a rule").click()
    expect(page.get_by_label("Command")).to_have_value("rm -r d/zz")
    expect(page.get_by_label("Exact", exact=True)).to_be_checked()
    page.go_back()
    rows.get_by_role("link", name="Change", exact=True).first.click()
    expect(page.locator("#record")).to_contain_text(str(tmp_path / "blog"))
    expect(page.locator(".diff .added mark")).to_have_text("\\u202e")
    address = page.url
    press(page, "Undo this change")
    expect(page.locator(".messagelist")).to_contain_text("README.md) is undone")
    assert page.url == address
    assert [(tmp_path / each / "README.md").read_bytes()[:3] for each in ("shop", "blog")] == [b"new", b"old"]
