"""The owner reviews work in a real browser, and takes some of it back."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import go, press, signed_in
from tests.support.files import put
from tests.tools.sandbox.conftest import shell_on, start

pytestmark = pytest.mark.needs("bwrap")
APP = '"""A shop.\n\n\n\n\nIt sells.\n"""\n\n\ndef total(prices):\n    return sum(prices) * 100\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory, template):
    yield (bridge := start(tmp_path_factory, template, is_full=True))
    bridge.close()


@pytest.fixture(scope="module")
def page(browser, server):
    with signed_in(browser, server) as page:
        yield page


@pytest.fixture
def sh(server, tmp_path):
    return shell_on(server, tmp_path)


def file_named(page, name):
    return page.locator(".file", has=page.locator(".path").get_by_text(name, exact=True))


def test_an_afternoons_work_is_read_forwards_and_one_file_is_taken_back(page, sh):
    sh.repository(**{"app.py": APP, "a_legacy.py": "old = True\n" * 30_000, "notes.md": "one\n", "uv.lock": "a\n"})
    sh.out("rm a_legacy.py; sed -i 's/100/120/' app.py; echo b >> uv.lock; seq 2500 > long.txt")
    sh.out("git add -A && git commit -qm 'Raise the <b>prices</b>'")
    sh.out("echo two >> notes.md")
    go(page, "Review")
    with page.expect_navigation():
        page.get_by_label("Project").select_option(str(sh.folder))
    expect(page.locator(".review-bar")).to_contain_text("+2503−30001")
    expect(page.locator(".commit")).to_contain_text("Raise the <b>prices</b>")
    expect(page.locator(".commit")).to_contain_text("Owner committed on main")
    expect(page.locator(".commit code")).to_have_text(sh.git("rev-parse", "HEAD")[:7])
    page.locator(".commit").get_by_text("4 files").click()
    expect(page.locator(".commit details div")).to_have_text(["a_legacy.py", "app.py", "long.txt", "uv.lock"])
    expect(page.locator(".file[open] .path")).to_have_text(["app.py", "notes.md"])
    assert page.evaluate("document.documentElement.scrollHeight") < 2000

    line = file_named(page, "app.py").locator(".added")
    expect(line.locator(".word")).to_have_text("120")
    expect(line.locator(".keyword")).to_have_text("return")
    expect(line.locator("i").last).to_have_attribute("data-n", "11")
    page.locator(".index").get_by_text("long.txt").click()
    page.get_by_role("button", name="Show more").click()
    expect(file_named(page, "long.txt").locator(".added")).to_have_count(2500)

    page.get_by_label("Take back app.py").check()
    press(page, "Take back 1 file…")
    expect(page.locator("#content")).to_contain_text("what this will do to your files")
    expect(page.locator(".file .added .word")).to_have_text("100")
    assert "120" in (sh.folder / "app.py").read_text(encoding="utf-8")
    page.get_by_role("button", name="Undo in 1 file").dblclick()
    expect(page.locator(".messagelist")).to_contain_text("Undone, for the chosen files")
    expect(page.locator(".messagelist .error")).to_have_count(0)
    assert [(sh.folder / name).read_text(encoding="utf-8") for name in ("app.py", "notes.md")] == [APP, "one\ntwo\n"]
    press(page, "Redo what this undid")
    expect(page.locator(".messagelist")).to_contain_text("Redone")
    assert "120" in (sh.folder / "app.py").read_text(encoding="utf-8")


def test_far_files_load_as_they_come_into_sight_and_a_filter_limits_tick_all(page, sh):
    sh.out("for n in $(seq 100 199); do echo text $n > f$n.txt; done")
    go(page, "Changes")
    page.locator("#searchbar").fill("f199.txt")
    page.keyboard.press("Enter")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.locator("#result_list tbody th a").click()
    expect(file_named(page, "f199.txt").locator(".pending")).to_have_count(1)
    page.locator(".index").get_by_text("f160.txt").click()
    expect(file_named(page, "f159.txt")).to_contain_text("text 159")
    expect(file_named(page, "f160.txt")).to_be_in_viewport()
    page.get_by_label("Filter the files").fill("f19")
    page.locator(".index").get_by_text("f199.txt").click()
    expect(file_named(page, "f199.txt")).to_contain_text("text 199")
    page.get_by_label("Tick all").check()
    press(page, "Take back 10 files…")
    press(page, "Undo in 10 files")
    expect(page.locator(".messagelist")).to_contain_text("Undone")
    assert sorted(file.name for file in sh.folder.iterdir()) == [f"f{n}.txt" for n in range(100, 190)]


def test_a_command_that_failed_a_moment_ago_shows_its_output(page, sh):
    put(sh.folder / "check.sh", "echo $((6 * 7)) tests failed; exit 1")
    assert sh("sh check.sh")["exit_code"] == 1
    go(page, "Processes")
    page.get_by_role("link", name="sh check.sh").click()
    expect(page.locator("#output")).to_have_text("42 tests failed")
    expect(page.locator("#record")).to_contain_text("Failed with exit code 1")
