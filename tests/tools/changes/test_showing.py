"""Diffs, for a client and in the admin."""

import json
import random
import re
import shutil
import signal
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from hermesbridge.lib.encoding import SAMPLE_BYTES
from tests.support.admin import _Fields
from tests.support.files import put, tree
from tests.support.keyed_client import KeyedClient
from tools.access import roots
from tools.changes import colours, diffs
from tools.changes.states import PathState, Step
from tools.models import Change
from tools.undo import undo_plan

LIST = "/admin/tools/change/"
REVIEW = f"{LIST}review/"


@pytest.fixture
def browser(root):
    browser = KeyedClient(headers={"host": "127.0.0.1"})
    browser.force_login(User.objects.create_superuser("someone"))
    return browser


@pytest.fixture
def diff_of(root, client, command):
    def diff_of(old, new):
        put(root / "f", old)
        with command() as ran:
            put(root / "f", new)
        return client("changes", change_id=ran.change_id).partition("+++ f\n")[2].split("\n")

    return diff_of


def test_a_client_lists_its_own_changes_and_gets_their_net_diff(root, client, other, patch, command):
    first = patch("a.py", "", "one")
    theirs = patch("theirs", "", "theirs", by=other)
    with command(label="make") as ran:
        put(root / "a.py", "two\n")
    listed = client("changes")["changes"]
    assert [(each["change_id"], each["cause"], each.get("label")) for each in listed] == [
        (ran.change_id, "command", "make"),
        (first, "patch", None),
    ]
    assert client("changes", change_id=first, since=True).split("\n") == [
        *(f"The net diff of changes {first}, {ran.change_id}", f"Project: {root}", "1 file:", "added a.py +1 -0", ""),
        *("--- /dev/null", "+++ a.py", "@@ -0,0 +1,1 @@", "+two"),
    ]
    assert client.refusal("changes", change_id=theirs).code == "change_not_found"


def test_a_list_names_its_project_once(root, client, patch):
    for number in range(24):
        patch(f"src/file{number}.py", "", "text")
    listed = json.dumps(client("changes"), separators=(",", ":"))
    assert (listed.count(str(root)), len(listed) < 3700) == (1, True)


def test_a_change_of_a_stray_byte_is_shown(diff_of):
    start = b"plain\n" * SAMPLE_BYTES
    assert diff_of(start + b"caf\xe9\n", start + b"caf\xe8\n")[-2:] == [r"-caf\xe9", r"+caf\xe8"]


def test_a_mode_that_was_not_recorded_is_not_said_to_have_changed(root):
    """Version 0.1 recorded no mode for the new name of a moved file."""
    old, new = str(root / "old"), str(root / "new")
    steps = [
        Step((1, 0), old, PathState("d" * 64, 0o755, 1), None),
        Step((1, 0), new, None, PathState("d" * 64, None, 1)),
    ]
    assert diffs.of_steps(steps, 1000, {new: old}) == f"--- {old}\n+++ {new}"


def test_what_is_hard_to_see_is_shown(diff_of):
    assert diff_of("a\r\nb\r\n", "a\r\nc\r\n") == ["@@ -1,2 +1,2 @@", " a", "-b", "+c"]
    assert diff_of("a\n", "a\r\n")[1:] == ["-a", "+a\r"]
    assert diff_of("a\n", "a")[1:] == ["-a", "+a", "\\ No newline at end of file"]
    assert diff_of(b"se\xf1or\n", b"se\xf1ora\n")[1:] == ["-señor", "+señora"]
    assert diff_of("a\n".encode("utf-16"), "b\n".encode("utf-16"))[1:] == ["-a", "+b"]
    assert diff_of(b"\0", b"\0\1") == ["[It is binary or very large, and went from 1 to 2 bytes.]"]
    _, removed, added = diff_of("x" * 5000 + "safe" + "y" * 5000 + "\n", "x" * 5000 + "evil" + "y" * 5000 + "\n")
    assert ("xsafey" in removed, "xevily" in added, len(added) < 400) == (True, True, True)


def test_the_pages_of_a_diff_hold_each_line_once_and_can_be_narrowed(root, client, command):
    lines = {name: [f"{name} {n:90}" for n in range(count)] for name, count in (("a", 700), ("b/c", 3), ("d", 400))}
    with command() as ran:
        for name, own in lines.items():
            put(root / name, "\n".join(own) + "\n")
    pages = [client("changes", change_id=ran.change_id, since=True)]
    while more := re.search(r"\n\[There is more. next_offset: (\d+)]\Z", pages[-1]):
        pages.append(client("changes", change_id=ran.change_id, since=True, offset=int(more[1])))
    assert "3 files:\nadded a +700 -0\nadded b/c +3 -0\nadded d +400 -0\n" in pages[0]
    assert len(pages) == 5 and max(map(len, pages)) < 25_000
    assert re.findall(r"(?m)^\+(\w.*)", "\n".join(pages)) == [line for own in lines.values() for line in own]
    assert "1 file:\nadded b/c" in client("changes", change_id=ran.change_id, path="b")
    assert "Nothing lies past" in client("changes", change_id=ran.change_id, offset=10**30)


def test_a_path_that_a_reply_gave_can_be_given_back_wherever_its_project_lies(root, client, patch):
    put(root / "shop/.git/HEAD")
    put(root / "a", "the owner's")
    made = patch("shop/a", "", "text")
    listed = client("changes", path="a")
    assert (listed["project"], listed["changes"][0]["files"]) == (f"{root}/shop", [{"path": "a", "action": "add"}])
    assert ["+text" in client("changes", change_id=made, path=path) for path in ("a", "shop/a")] == [True, True]
    assert client("undo_patch", paths=["a"])["files"] == [{"path": "a", "action": "delete"}]
    assert ((root / "a").exists(), (root / "shop/a").exists()) == (True, False)


def test_modes_links_and_moves_are_shown(root, client, command):
    for name in ("script", "old", "file"):
        put(root / name, f"{name}\n").chmod(0o644)
    with command() as ran:
        (root / "script").chmod(0o755)
        (root / "old").rename(root / "new")
        (root / "file").unlink()
        (root / "file").symlink_to("/etc/passwd")
    assert client("changes", change_id=ran.change_id).split("\n")[3:] == [
        *("changed file +1 -1", "moved old -> new", "changed script", ""),
        *("--- file", "+++ file", "[It was a file, and became a link.]", "@@ -1,1 +1,1 @@", "-file", "+/etc/passwd"),
        *("--- old", "+++ new"),
        *("--- script", "+++ script", "[Its mode went from 644 to 755.]"),
    ]


@pytest.mark.parametrize("deadline", [0, float("inf")])
def test_hunks_lead_from_the_old_text_to_the_new_also_when_time_is_up(deadline):
    chance = random.Random(1)
    for _ in range(200):
        old = [f"{chance.randrange(6)}\n" for _ in range(chance.randrange(40))]
        new = [line if chance.random() < 0.9 else chance.choice(["", "x\n", line * 2]) for line in old]
        rebuilt, at = [], 0
        for row in diffs.hunks("".join(old), "".join(new), deadline):
            if place := re.match(r"@@ -(\d+),(\d+)", row):
                start = int(place[1]) - (place[2] != "0")
                rebuilt, at = rebuilt + old[at:start], start
            else:
                assert row[0] == "+" or old[at] == f"{row[1:]}\n"
                rebuilt, at = rebuilt + [f"{row[1:]}\n"] * (row[0] != "-"), at + (row[0] != "+")
        assert "".join(rebuilt + old[at:]) == "".join(new)


def test_the_admin_names_the_project_and_finds_it(root, browser, patch, tmp_path):
    put(root / "shop/.git/HEAD")
    (tmp_path / "blog").mkdir()
    roots.approve(str(tmp_path / "blog"), read_only=False)
    patch(f"{root}/shop/README.md", "", "text")
    patch(f"{tmp_path}/blog/README.md", "", "text")
    for word, project in (("shop", root / "shop"), ("blog", tmp_path / "blog")):
        [found] = browser.get(f"{LIST}?q={word}").context["cl"].result_list
        assert (found.project, found.summary) == (str(project), "README.md")
        assert f">{word}<" in browser.get("/admin/panels/").text.replace("\\u003c", "<").replace("\\u003e", ">")


def test_a_page_shows_a_mode_and_hidden_characters_and_its_undo_stays_there(root, browser, client, patch):
    put(root / "run", "a\n").chmod(0o644)
    mode = client("apply_patch", patch="diff --git a/run b/run\nold mode 100644\nnew mode 100755\n")["change_id"]
    assert "Its mode went from 644 to 755" in browser.get(f"{LIST}{mode}/change/").text
    hidden = patch("run", "a", "<b>\u202e")
    page = f"{LIST}{hidden}/change/"
    text = browser.get(page).text
    assert ("\u202e" in text, "&lt;b&gt;<mark" in text) == (False, True)
    answer = browser.post(f"{LIST}{hidden}/do/undo/", headers={"referer": f"http://127.0.0.1{page}"}, follow=True)
    assert answer.request["PATH_INFO"] == page
    assert f"Change {hidden} (run) is undone" in answer.text


def test_a_bulk_undo_goes_on_and_names_what_it_skipped(root, browser, patch):
    ids = [patch(name, "", "text") for name in "abc"]
    put(root / "b", "the owner's")
    text = browser.post(LIST, {"action": "undo", "_selected_action": ids}, follow=True).text
    assert f"Change {ids[2]} (c), Change {ids[0]} (a) are undone" in text
    assert f"Skipped Change {ids[1]} (b): {root}/b has changed" in text
    assert set(tree(root)) == {"b"}


def test_undo_to_here_does_only_what_its_preview_showed(root, browser, other, patch, command):
    first = patch("a", "", "text")
    with command(label="touch b", by=other):
        put(root / "b")
    page = f"{LIST}{first}/undo-to-here/"
    assert page in browser.get(f"{LIST}{first}/change/").text
    preview = browser.get(page)
    assert all(words in preview.text for words in ("command: touch b", "Undo in 2 files", "red lines go"))
    patch("c", "", "text")
    stale = browser.post(page, {"seal": preview.context["planned"].seal}, follow=True)
    assert "More has changed since that preview" in stale.text
    assert set(tree(root)) == {"a", "b", "c"}
    assert "undo of 3 changes" in browser.post(page, {"seal": stale.context["planned"].seal}, follow=True).text
    assert tree(root) == {}
    again = browser.post(page, {"seal": stale.context["planned"].seal, "another": "tab"}, follow=True)
    assert "This was done already" in again.text and "undo of 3 changes" in again.text
    assert "undone already" in browser.get(page).text


def tick(browser, page, *names):
    """Tick files in a review, and give the preview that follows."""
    review = browser.get(page).context["review"]
    keys = [file.key for file in review.files if file.name in names]
    return browser.post(review.undo_url, {"files": " ".join(keys)}, follow=True)


def confirm(browser, preview):
    form = _Fields(preview.text).values
    return browser.post(preview.redirect_chain[-1][0], form, follow=True).text


def counts_in(browser, page):
    review = browser.get(page).context.get("review")
    files = review.files if review else []
    return {file.name: (file.action, *browser.get(review.url).json()[file.key]) for file in files}


def test_the_ticked_files_of_one_client_go_back_and_conflicts_are_passed_over(root, browser, other, patch):
    for name in ("a", "é b", "kept", "edited"):
        patch(name, "", "text")
    patch("theirs", "", "text", by=other)
    put(root / "edited", "the owner's")
    preview = tick(browser, f"{REVIEW}?client=caller1", "a", "é b", "edited")
    assert f"{root}/edited has changed since" in preview.text
    patch("a later one", "", "text")
    assert "Undone" in confirm(browser, preview)
    assert set(tree(root)) == {"kept", "edited", "theirs", "a later one"}
    assert set(counts_in(browser, f"{REVIEW}?client=caller1")) == {"kept", "edited", "a later one"}


def test_a_review_is_the_net_diff_of_a_project_a_task_or_a_time_without_the_owners_edits(root, browser, patch, command):
    for project in ("shop", "shop2"):
        put(root / project / ".git/HEAD")
    old = patch("shop/old", "", "text")
    Change.objects.filter(pk=old).update(at=timezone.now() - timedelta(hours=2))
    patch("shop/a", "", "one")
    patch("shop/a", "one", "two")
    put(root / "shop/a", "two\nthe owner's\n")
    with command(task_id="bt-1"):
        put(root / "shop/a", "three\nthe owner's\n")
        put(root / "shop2/b", "b\n")
    assert counts_in(browser, f"{REVIEW}?project={root}/shop&period=hour") == {"a": ("added", 2, 1)}
    assert set(counts_in(browser, f"{REVIEW}?project={root}/shop")) == {"a", "old"}
    assert counts_in(browser, f"{REVIEW}?task=bt-1") == {"shop/a": ("changed", 1, 1), "shop2/b": ("added", 1, 0)}
    assert counts_in(browser, f"{REVIEW}?client=nobody") == {}
    assert "Enter a valid date" in browser.get(f"{REVIEW}?since=soon").text
    confirm(browser, tick(browser, f"{REVIEW}?project={root}/shop2", "b"))
    assert ((root / "shop2/b").exists(), (root / "shop/a").read_bytes()) == (False, b"three\nthe owner's\n")


def test_a_moved_file_goes_back_under_both_names_and_the_undo_is_offered_as_a_redo(root, browser, command):
    put(root / "old", "text\n")
    with command() as ran:
        (root / "old").rename(root / "new")
        put(root / "kept")
    page = confirm(browser, tick(browser, f"{LIST}{ran.change_id}/change/", "new"))
    assert set(tree(root)) == {"old", "kept"}
    assert "Redo what this undid" in page and "Undo this change" not in page
    assert "taken back" in browser.get(f"{LIST}{ran.change_id}/change/").text
    undo_id = Change.objects.first().pk
    assert "Redone: " in browser.post(f"{LIST}{undo_id}/do/undo/", follow=True).text
    assert "Undo this change" in browser.get(f"{LIST}{undo_id + 1}/change/").text
    again = browser.post(f"{LIST}{undo_id}/do/undo/", {"another": "tab"}, follow=True).text
    assert "undone already, by owner" in again and f"in change {undo_id + 1}" in again


def test_any_file_of_a_large_change_is_found_and_all_can_be_ticked(root, browser, command, monkeypatch):
    monkeypatch.setattr(undo_plan, "MAX_PATHS", 60)
    names = [f"src/{n:03}" for n in range(undo_plan.MAX_PATHS + 1)] + ["src/zz_Café.py"]
    for name in names:
        put(root / name, "text\n")
    with command(label="rm -rf src") as ran:
        shutil.rmtree(root / "src")
    found = [len(browser.get(LIST, {"q": word}).context["cl"].result_list) for word in ("zz_café", "zz%", "null")]
    assert found == [1, 0, 0]
    assert "Undone: " in confirm(browser, tick(browser, f"{LIST}{ran.change_id}/change/", *names))
    assert set(tree(root)) == {"src", *names}


def test_the_files_of_an_unknown_hand_are_listed_by_the_filter_and_must_be_ticked(root, browser, command):
    with command(witnessed=False) as found:
        put(root / "a")
        put(root / "b")
    Change.objects.update(cause="unknown", client=None)
    own_page, page = f"{LIST}{found.change_id}/change/", f"{LIST}{found.change_id}/undo/"
    lists = (LIST, "/admin/panels/", f"{LIST}?cause__exact=unknown")
    assert [own_page in browser.get(each).text for each in lists] == [False, False, True]
    assert 'name="seal"' not in browser.get(page).text
    assert "No file that still stands is ticked" in tick(browser, page).text
    confirm(browser, tick(browser, own_page, "a"))
    assert set(tree(root)) == {"b"}


def test_files_that_would_take_long_to_compare_are_only_measured(root, client, command, monkeypatch):
    with command() as done:
        (root / "lines").write_bytes(b"\n" * (diffs.MAX_FILE_LINES + 1))
        (root / "long").write_bytes(b"a" * (diffs.LATE_FILE_BYTES + 1))
        (root / "short").write_bytes(b"shown\n")
    assert client("changes", change_id=done.change_id).count("very large") == 1
    monkeypatch.setattr(diffs, "SECONDS", 0)
    late = client("changes", change_id=done.change_id)
    assert late.count("very large") == 2 and "+shown" in late


def test_a_lexer_that_is_stuck_costs_one_diff_its_colours(monkeypatch):
    assert colours.letters("a.py", "x = 'y'", 7) == "    sss"
    stuck = colours._process
    stuck.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patched:
        patched.setattr(colours, "STUCK_SECONDS", 0.05)
        assert colours.letters("a.py", "x = 'y'", 7) == ""
    assert (stuck.returncode, colours.letters("a.py", "if", 2)) == (-signal.SIGKILL, "kk")


def test_a_secret_is_in_no_part_of_a_review(root, browser, command):
    put(root / "a", "plain\n")
    with command() as ran:
        put(root / "a", "swordfish\n")
    change = Change.objects.get()
    [step] = map(Step.from_json, change.steps)
    Change.objects.update(steps=[step._replace(after=step.after._replace(is_secret=True)).as_json()])
    page = browser.get(f"{LIST}{ran.change_id}/change/")
    review = page.context["review"]
    part = browser.get(review.url, {"file": review.files[0].key}).text
    assert "It is protected" in part and "swordfish" not in page.text + part
    assert KeyedClient(headers={"host": "127.0.0.1"}).get(review.url).status_code == 302
