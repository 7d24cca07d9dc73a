"""Watching work in a real browser, and acting on the record that was read."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import records
from tests.support.browser import go, press, signed_in

LONG = "a-very-long-name-" * 8


@pytest.fixture
def runner(bridge, tmp_path):
    bridge.add_root(tmp_path)
    bridge.configure(read_only=False, allow_exec=True)
    bridge.run("rule", "add", "cat")
    return lambda: bridge.client()


def test_a_second_click_does_not_stop_the_next_rows_command(page, bridge, runner):
    client = runner()
    for flag in ("-u", "-n"):
        client.call("exec_command", cmd=f"cat {flag}", tty=True, yield_time_ms=250)
    page.reload()
    stop = page.locator("#panel-commands").get_by_role("button", name="Stop")
    expect(stop).to_have_count(2)
    stop.first.click()
    expect(page.locator(".messagelist")).to_contain_text(re.compile(r"Stopping: Process \d \(cat -[un]\)"))
    expect(stop).to_have_count(1)

    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    page.reload()
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    stop.click(force=True)
    expect(stop).to_be_disabled()
    page.clock.resume()
    expect(stop).to_be_enabled()
    assert posts == []
    assert bridge.sql("SELECT count(*) FROM tools_process WHERE ended_at IS NULL") == [(1,)]


def test_a_process_shows_its_output_live_and_its_client_still_gets_all_of_it(page, bridge, runner, tmp_path):
    (tmp_path / "talk.sh").write_text("until [ -e go ]; do sleep 0.05; done; echo '<b>later</b>'; exec sleep 600\n")
    bridge.run("rule", "add", "sh talk.sh")
    client = runner()
    session = client.call("exec_command", cmd="sh talk.sh", yield_time_ms=250).json["session_id"]
    go(page, "Processes")
    page.get_by_role("link", name="sh talk.sh").click()
    expect(page.locator("#record")).to_contain_text("It has printed nothing yet")
    (tmp_path / "go").touch()
    expect(page.locator("#output")).to_contain_text("<b>later</b>")

    address = page.url
    press(page, "Stop this process")
    expect(page.locator("#record")).to_contain_text("Stopped by you")
    assert page.url == address
    assert "<b>later</b>" in client.call("write_stdin", session_id=session).json["output"]
    page.reload()
    expect(page.locator("#output")).to_contain_text("later")


def test_the_menu_folds_what_is_off_and_no_page_is_wider_than_a_phone(browser, bridge):
    with signed_in(browser, bridge.start(), viewport={"width": 390, "height": 800}) as page:
        shown = page.locator("#menu a:visible").all_inner_texts()
        assert len(shown) <= 14 and "Deliveries" not in shown
        assert shown.index("Tasks") < shown.index("Clients") < shown.index("Bridge settings")

        records.fill_in(bridge, LONG)
        page.reload()
        too_wide = []
        for listing in page.locator("#menu a").evaluate_all("links => links.map(link => link.href)"):
            page.goto(listing)
            rows = page.locator("#result_list tbody th a").evaluate_all("links => links.map(link => link.href)")
            for address in (listing, *rows[:1]):
                if address != listing:
                    page.goto(address)
                if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                    too_wide.append(address)
        assert too_wide == []
        go(page, "Audit records")
        for cell in ("result", "short_subject"):
            box = page.locator(f"#result_list .field-{cell}").first.bounding_box()
            assert box["x"] + box["width"] <= 390


def test_long_names_leave_each_list_within_a_wide_page_and_its_rows_low(bridge, page):
    records.fill_in(bridge, LONG)
    page.reload()
    spoilt = "box => box.scrollWidth > box.clientWidth || box.querySelector('tbody tr').offsetHeight > 200"
    poor = []
    for listing in page.locator("#menu a").evaluate_all("links => links.map(link => link.href)"):
        page.goto(listing)
        poor += [listing for box in page.locator(".results").all() if box.evaluate(spoilt)]
    assert poor == []
