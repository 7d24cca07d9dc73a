"""Diffs, for a client and in the admin."""

import random
import re

import pytest
from django.contrib.auth.models import User

from hermesbridge.lib.encoding import SAMPLE_BYTES
from tests.support.files import put, tree
from tests.support.keyed_client import KeyedClient
from tools.access import roots
from tools.changes import diffs
from tools.changes.states import PathState, Step
from tools.models import Change

LIST = "/admin/tools/change/"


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
        return client("changes", change_id=ran.change_id)["diff"].split("\n")[2:]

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
    assert client("changes", change_id=first, since=True)["diff"] == (
        f"--- /dev/null\n+++ {root}/a.py\n@@ -0,0 +1,1 @@\n+two"
    )
    assert client.refusal("changes", change_id=theirs).code == "change_not_found"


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
    assert diff_of("", "".join(f"{n:99}\n" for n in range(4000)))[-1] == "[The rest of the diff is not shown.]"


def test_modes_links_and_moves_are_shown(root, client, command):
    for name in ("script", "old", "file"):
        put(root / name, f"{name}\n").chmod(0o644)
    with command() as ran:
        (root / "script").chmod(0o755)
        (root / "old").rename(root / "new")
        (root / "file").unlink()
        (root / "file").symlink_to("/etc/passwd")
    assert client("changes", change_id=ran.change_id)["diff"].replace(f"{root}/", "").split("\n") == [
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
    assert ("\u202e" in text, "+&lt;b&gt;<mark" in text) == (False, True)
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
    assert all(words in preview.text for words in ("command: touch b", f"{root}/b", "2 files will change", "-text"))
    patch("c", "", "text")
    stale = browser.post(page, {"seal": preview.context["planned"].seal}, follow=True)
    assert "More has changed since that preview" in stale.text
    assert set(tree(root)) == {"a", "b", "c"}
    assert "undo of 3 changes" in browser.post(page, {"seal": stale.context["planned"].seal}, follow=True).text
    assert tree(root) == {}
    assert "undone already" in browser.get(page).text


def submit(browser, page, unticked=(), ticked=()):
    """Send the preview's form as a browser would."""
    form = browser.get(page).text.partition('<form method="post">')[2].partition("</form>")[0]
    sent = {}
    for tag in re.findall("<input [^>]*>", form):
        name, value = re.search(r'name="(\w+)"(?: value="([^"]*)")?', tag).groups("")
        is_ticked = value.endswith(ticked) or (" checked" in tag and not value.endswith(unticked))
        if "checkbox" not in tag or is_ticked:
            sent.setdefault(name, []).append(value)
    return browser.post(page, sent, follow=True).text


def test_the_preview_takes_back_the_ticked_files_of_one_client_and_passes_over_conflicts(root, browser, other, patch):
    first, *_ = (patch(name, "", "text") for name in ("a", "é b", "kept", "edited"))
    patch("theirs", "", "text", by=other)
    put(root / "edited", "the owner's")
    page = f"{LIST}{first}/undo-to-here/?client=caller1"
    assert f"{root}/edited has changed since" in browser.get(page).text
    assert "Undone, for the chosen files" in submit(browser, page, unticked=("/kept",))
    assert set(tree(root)) == {"kept", "edited", "theirs"}


def test_the_files_of_an_unknown_hand_are_listed_by_the_filter_and_must_be_ticked(root, browser, command):
    with command(witnessed=False) as found:
        put(root / "a")
        put(root / "b")
    Change.objects.update(cause="unknown", client=None)
    own_page, page = f"{LIST}{found.change_id}/change/", f"{LIST}{found.change_id}/undo/"
    lists = (LIST, "/admin/panels/", f"{LIST}?cause__exact=unknown")
    assert [own_page in browser.get(each).text for each in lists] == [False, False, True]
    assert page in browser.get(own_page).text
    assert "No file is ticked" in submit(browser, page)
    submit(browser, page, ticked=("/a",))
    assert set(tree(root)) == {"b"}


def test_files_that_would_take_long_to_compare_are_only_measured(root, client, command, monkeypatch):
    with command() as done:
        (root / "lines").write_bytes(b"\n" * (diffs.MAX_FILE_LINES + 1))
        (root / "long").write_bytes(b"a" * (diffs.LATE_FILE_BYTES + 1))
        (root / "short").write_bytes(b"shown\n")
    assert client("changes", change_id=done.change_id)["diff"].count("very large") == 1
    monkeypatch.setattr(diffs, "SECONDS", 0)
    late = client("changes", change_id=done.change_id)["diff"]
    assert late.count("very large") == 2 and "+shown" in late
