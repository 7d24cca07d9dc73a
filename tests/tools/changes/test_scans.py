"""What the scans keep of a root, what they pass over, and what they tell of the rest."""

import os
import shutil
import threading

import pytest

from hermesbridge import config
from hermesbridge.storage import data_folder
from tests.support.files import put, tree
from tests.tools.changes.trees import exactly, git, repository
from tools.changes import large_files, rebuildable, scanned_steps, states, store
from tools.fs import disk, trees
from tools.models import Change, Root
from tools.models.changes import Checkpoint
from tools.scanner import copies, scanner
from tools.scanner.protocol import ScanStatus

MIB = 1024**2


@pytest.fixture(autouse=True)
def gaps_are_accepted(root):
    Root.objects.update(partial_undo=True)


def scan(top, **terms):
    while True:
        result = scanner.scan(str(top), **{"begins": True} | terms)
        if result.status not in (ScanStatus.SCANNING, ScanStatus.CAUGHT_UP):
            return result


def gaps(root, **terms):
    return {os.path.relpath(path, root): why for path, why in scan(root, **terms).gaps.items()}


def actions(result, root):
    return {os.path.relpath(file["path"], root): file["action"] for file in result.files}


def store_size():
    with store.opened(data_folder.path()) as opened:
        return opened.size()


def test_ignored_folders_and_large_files_come_back_and_what_can_be_rebuilt_needs_no_word(root, client, command):
    put(root / ".gitignore", "data/\ninstance/\nbuild/\n")
    put(root / "data/model.bin", os.urandom(MIB) * 51)
    put(root / "instance/app.sqlite3", "rows")
    before = exactly(root)
    for name in ("build/out", "node_modules/a/index.js"):
        put(root / name)
    with command() as ran:
        put(root / "instance/app.sqlite3", "x")
        for name in ("data", "build", "node_modules"):
            shutil.rmtree(root / name)
    assert (actions(ran, root), ran.note) == ({"data/model.bin": "delete", "instance/app.sqlite3": "update"}, "")
    client("undo_patch", change_id=ran.change_id)
    assert exactly(root) == before


def test_a_command_cannot_hide_its_work_by_changing_the_rules(root, command):
    put(root / "dist/notes", "mine")
    with command() as ran:
        put(root / ".gitignore", "dist/\nbuild/\n")
        for name in ("dist/notes", "build/planted", "node_modules/a"):
            put(root / name, "new")
    assert actions(ran, root) == {".gitignore": "add", "dist/notes": "update", "build/planted": "add"}
    with command() as ran:
        put(root / "build/planted", "rebuilt")
    assert ran.change_id is None
    put(root / ".gitignore", "")
    with command() as ran:
        put(root / "build/planted", "again")
    assert actions(ran, root) == {"build/planted": "update"}


@pytest.mark.parametrize("tracked", ["in a split index", "as a submodule", "as a link"])
def test_no_folder_is_passed_over_in_which_git_tracks_anything(root, tracked):
    put(root / ".gitignore", "build/\n")
    put(root / "build/lib/make.sh")
    repository(root)
    assert rebuildable.is_rebuildable(str(root / "build"))
    if tracked == "as a submodule":
        repository(root / "build/lib")
    elif tracked == "as a link":
        (root / "build/lib").rename(root / "lib")
        (root / "build/lib").symlink_to("../lib")
    git(root, "add", "-f", "build/lib")
    if tracked == "in a split index":
        git(root, "update-index", "--split-index")
    assert not rebuildable.is_rebuildable(str(root / "build"))


@pytest.mark.parametrize("work", ["removes the folder", "marks the folder", "marks the file"])
def test_extended_attributes_come_back(root, client, command, work):
    paths = [put(root / "photos/a.jpg"), root / "photos"]
    for path in paths:
        os.setxattr(path, "user.rating", b"5")
    with command() as ran:
        if work == "removes the folder":
            shutil.rmtree(root / "photos")
        else:
            os.setxattr(paths[work == "marks the folder"], "user.rating", b"1")
    assert ran.change_id
    client("undo_patch", change_id=ran.change_id)
    assert [os.getxattr(path, "user.rating") for path in paths] == [b"5", b"5"]


def test_a_root_keeps_its_smallest_files_and_makes_way_for_smaller_ones(root, client, command, limit):
    limit(tree_bytes=1000)
    for name, size in {"thesis.tex": 100, "a.jpg": 400, "b.jpg": 450, "c.jpg": 600}.items():
        put(root / name, name[0] * size)
    assert gaps(root) == {"c.jpg": states.TOO_LARGE}
    put(root / "notes", "n" * 200)
    assert list(gaps(root)) == ["c.jpg", "b.jpg"]
    with command() as ran:
        for name in ("thesis.tex", "a.jpg", "notes"):
            (root / name).unlink()
        (root / "b.jpg").rename(root / "moved.jpg")
    client("undo_patch", change_id=ran.change_id)
    assert set(tree(root)) == {"thesis.tex", "a.jpg", "notes", "moved.jpg", "c.jpg"}
    limit(tree_bytes=2000)
    assert gaps(root) == {}


def test_the_fullest_folder_is_left_out_whole_until_it_fits(root, client, command, limit):
    limit(entries=30)
    for number in range(40):
        put(root / f"data/raw/{number % 8}/{number}")
    put(root / "data/README")
    put(root / "src/a/b/c/d/deep.py", "deep")
    assert gaps(root) == {"data/raw": states.TOO_LARGE}
    with command() as ran:
        shutil.rmtree(root / "src")
        for number in range(7):
            shutil.rmtree(root / f"data/raw/{number}")
    assert actions(ran, root) == {"src/a/b/c/d/deep.py": "delete"}
    client("undo_patch", change_id=ran.change_id)
    assert (gaps(root), tree(root)["src/a/b/c/d/deep.py"]) == ({}, b"deep")


def test_what_a_crowded_top_leaves_out_never_passes_for_new(root, command, limit):
    limit(entries=10)
    for number in range(12):
        put(root / f"{number:02}")
    assert gaps(root) == {".": states.TOO_LARGE}
    with command() as ran:
        for number in range(5):
            (root / f"{number:02}").unlink()
    assert set(actions(ran, root).values()) == {"delete"}
    assert gaps(root) == {}


def test_deep_folders_are_covered_and_protected_and_a_path_that_is_too_long_is_a_gap(root):
    deep = root.joinpath(*["d"] * 60)
    put(deep / ".env", "SECRET=1")
    put(deep / "plain", "plain")
    folder = os.open(root, os.O_RDONLY)
    for _ in range(17):
        os.mkdir("n" * 250, dir_fd=folder)
        folder, above = os.open("n" * 250, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    result = scan(root, wanted=[str(deep / ".env"), str(deep / "plain")])
    trees.remove(str(root / ("n" * 250)))
    assert (list(result.gaps.values()), list(result.states)) == ([states.TOO_LONG], [str(deep / "plain")])


def test_pipes_and_attributes_are_recorded(root):
    os.mkfifo(root / "pipe")
    os.setxattr(put(root / "tagged"), "user.tag", b"red")
    found = scan(root, wanted=[str(root / "pipe"), str(root / "tagged")])
    pipe, tagged = map(states.from_json, found.states.values())
    assert (pipe.digest, tagged.attributes, found.gaps) == (disk.PIPE, '{"user.tag": "726564"}', {})


def test_a_root_that_is_away_fails_the_scan_and_nothing_passes_for_deleted(root, begin, finish):
    put(root / "kept")
    begun = begin()
    away = root.rename(root.with_name("away"))
    assert scan(root, begins=False).status == ScanStatus.FAILED
    away.rename(root)
    assert finish(begun).change_id is None


def test_a_checkpoint_that_outlives_its_store_takes_nothing_for_new(root, begin, finish):
    put(root / "src/a.py")
    begun = begin()
    put(root / "one.txt")
    store.file_in(data_folder.path()).unlink()
    done = finish(begun)
    assert (done.files, states.DATA_LOST in done.note) == ([], True)
    assert not Change.objects.get().can_be_undone


@pytest.mark.parametrize("size", [MIB // 2, 3 * MIB])
def test_a_live_log_does_not_grow_the_store(root, size):
    log = put(root / "dev.log", os.urandom(size))
    for _ in range(6):
        with log.open("ab") as file:
            file.write(b"a line\n")
        scan(root)
    assert size < store_size() < 2 * size


def test_a_quick_scan_copies_no_large_file_and_a_later_one_tells_nothing_of_it(root):
    put(root / "small", "old")
    large = put(root / "large", os.urandom(2 * MIB))
    assert gaps(root, quick=True) == {"large": states.NOT_COPIED}
    assert store_size() < MIB
    point = Checkpoint.objects.create(token="token", roots=[str(root)], last_change=0, witnessed=True)
    put(root / "small", "new")
    assert scan(root, begins=False, quick=True).status == ScanStatus.READY
    assert gaps(root) == {}
    assert [step.path for step in scanned_steps.seen_by(point) if step.before] == [str(root / "small")]
    Checkpoint.objects.update(witnessed=False)
    put(large, os.urandom(2 * MIB))
    assert gaps(root, quick=True) == {}


def test_a_copy_is_waited_for_in_slices_and_one_of_an_earlier_version_is_dropped(root, tmp_path, monkeypatch):
    go_on, copy = threading.Event(), large_files.copy
    monkeypatch.setattr(large_files, "copy", lambda *arguments: go_on.wait() and copy(*arguments))
    path, folder = str(put(root / "large", "first")), tmp_path / "contents"
    made = copies.Copies(folder)
    made.start(path, copies.CopyOrder((1,), True, False))
    assert made.finished([path], 0) == []
    made.start(path, copies.CopyOrder((2,), True, False))
    go_on.set()
    assert made.finished([path], 60) == [path]
    assert [made.take(path)[1].draft.file] == list(folder.iterdir())
    made.close()


def test_the_budget_follows_the_setting(root):
    config.change({"undo_megabytes": 4})
    put(root / "large", os.urandom(2 * MIB))
    assert gaps(root) == {"large": states.TOO_LARGE}


def test_a_short_slice_never_gives_up_on_a_large_file(root):
    for name in ("first", "second"):
        put(root / name, os.urandom(MIB) * 32)
        while (result := scanner.scan(str(root), begins=True, seconds=0.01)).status == ScanStatus.SCANNING:
            pass
        assert result.gaps == {}
