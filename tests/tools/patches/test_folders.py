"""Deleting and moving binary files and whole folders."""

import os

import pytest

from tools.access import roots
from tools.patches import plan


def envelope(*rows):
    return "\n".join(["*** Begin Patch", *(row if row[0] in "+-" else f"*** {row}" for row in rows), "*** End Patch"])


def tree(folder):
    def node(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): (node(path), path.lstat().st_mode) for path in folder.rglob("*")}


@pytest.fixture
def assets(project, write, tmp_path):
    write("assets/logo.png", b"\x89PNG\0"), write("assets/deep/run.sh", "a\n").chmod(0o755), write("../outside/kept")
    (project / "assets/empty").mkdir(0o700), (project / "assets/link").symlink_to(tmp_path / "outside")
    return tree(project)


def test_a_binary_file_is_moved_and_deleted(writer, project, write):
    write("a.png", b"\x89PNG\0"), write("b.bin", b"\0\1" * 6 * 1024 * 1024)
    before = tree(project)
    writer("apply_patch", patch=envelope("Update File: a.png", "Move to: c.png", "Delete File: b.bin"))
    assert tree(project) == {"c.png": before["a.png"]}
    writer("undo_patch")
    assert tree(project) == before


def test_a_folder_is_deleted_and_comes_back_exactly(writer, project, assets, tmp_path):
    patch = envelope("Delete File: assets/")
    assert writer("apply_patch", patch=patch, dry_run=True)["files"][0]["entries"] == 5
    assert writer("apply_patch", patch=patch)["files"][0]["action"] == "delete"
    assert (tree(project), (tmp_path / "outside/kept").exists()) == ({}, True)
    assert writer("apply_patch", patch=patch)["deduplicated"]
    writer("undo_patch")
    assert tree(project) == assets


def test_an_added_file_gets_its_folders(writer, project):
    writer("apply_patch", patch="*** Begin Patch\n*** Add File: new/deep/f\n+text\n*** End Patch")
    assert (project / "new/deep/f").read_bytes() == b"text\n"
    writer("undo_patch")
    assert tree(project) == {}


def test_a_folder_is_moved_and_comes_back_exactly(writer, project, assets):
    writer("apply_patch", patch=envelope("Update File: assets", "Move to: a/b"))
    assert (project / "a/b/logo.png").exists()
    writer("undo_patch")
    [entry] = writer("apply_patch", patch=envelope("Update File: assets", "Move to: static/"))["files"]
    assert (entry["from"], entry["path"]) == ("assets", "static")
    assert tree(project) == {path.replace("assets", "static"): node for path, node in assets.items()}
    writer("undo_patch")
    assert tree(project) == assets


def test_one_patch_may_work_in_a_folder_before_and_after_it_moves(writer, project, assets):
    patch = envelope(
        *("Add File: assets/early", "+e", "Update File: assets", "Move to: static"),
        *("Update File: static/deep/run.sh", "-a", "+b", "Delete File: static/empty", "Add File: assets/late", "+l"),
    )
    writer("apply_patch", patch=patch)
    after = tree(project)
    assert sorted(after) == [
        *("assets", "assets/late", "static", "static/deep", "static/deep/run.sh"),
        *("static/early", "static/link", "static/logo.png"),
    ]
    assert after["static/deep/run.sh"] == (b"b\n", 0o100755)
    writer("undo_patch")
    assert tree(project) == assets


@pytest.mark.parametrize("removal", [["Delete File: assets"], ["Update File: assets", "Move to: static"]])
@pytest.mark.parametrize(
    "use",
    [
        ["Add File: assets/link/new", "+x"],
        ["Delete File: assets/link/kept"],
        ["Update File: alias/kept", "-a", "+b"],
        ["Update File: loose", "Move to: assets/link/loose"],
    ],
)
def test_no_path_leads_through_a_link_that_the_patch_has_removed(writer, project, write, removal, use):
    write("assets/logo.png"), write("other/kept", "a\n"), write("loose")
    (project / "assets/link").symlink_to("../other"), (project / "alias").symlink_to("assets/link")
    before = tree(project)
    refusal = writer.refusal("apply_patch", patch=envelope(*removal, *use))
    assert (refusal.code, "assets/link" in refusal.message, tree(project)) == ("invalid_path", True, before)
    writer("apply_patch", patch=envelope(*use, *removal))
    assert not (project / "assets").exists()


def test_a_folder_is_refused_whole_if_any_of_it_may_not_be_touched(writer, project, write, assets, monkeypatch):
    write("app/deep/.env.local"), write("clone/.git/HEAD"), write("outer/inner/f"), write("linked/f"), write("odd/f")
    (project / "linked/.env").symlink_to("f"), os.mkfifo(project / "odd/pipe")
    roots.approve(str(project / "outer/inner"), read_only=True)
    before = tree(project)
    for rows, code in [
        *(([f"Delete File: {name}"], "protected_path") for name in ("app", "clone", "outer", "linked", ".")),
        (["Update File: app", "Move to: open"], "protected_path"),
        (["Update File: assets", "Move to: .git"], "protected_path"),
        (["Update File: assets", "Move to: outer/inner/assets"], "read_only"),
        (["Update File: assets", "Move to: ../away"], "outside_roots"),
        (["Update File: assets", "Move to: app"], "exists"),
        (["Update File: assets", "Move to: assets/in"], "invalid_path"),
        (["Update File: assets", "Move to: new", "Add File: new/link/planted", "+x"], "invalid_patch"),
        (["Update File: assets", "-a", "+b"], "unreadable"),
        (["Delete File: assets/link/"], "outside_roots"),
        (["Delete File: odd"], "unreadable"),
    ]:
        refusal = writer.refusal("apply_patch", patch=envelope(*rows), create_dirs=True)
        assert (refusal.code, ".env.local" in refusal.message) == (code, False), rows
    for module, bound in ((plan, "MAX_ENTRIES"), (plan, "MAX_PATCHED_BYTES")):
        with monkeypatch.context() as patch:
            patch.setattr(module, bound, 4)
            assert writer.refusal("apply_patch", patch=envelope("Delete File: assets")).code == "too_large"
    assert tree(project) == before


def test_a_folder_that_a_git_diff_empties_goes(writer, project, write):
    def deletion(path):
        return f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n--- a/{path}\n+++ /dev/null\n@@\n-text\n"

    write("pkg/sub/only.py"), write("pkg/two/a.py"), write("used/a.py"), write("used/.env"), write("moved/a.py")
    (project / "pkg/sub").chmod(0o700)
    before = tree(project)
    rename = "diff --git a/moved/a.py b/moved/in/a.py\nrename from moved/a.py\nrename to moved/in/a.py\n"
    patch = "".join(map(deletion, ["pkg/sub/only.py", "pkg/two/a.py", "used/a.py"])) + rename
    writer("apply_patch", patch=patch, create_dirs=True)
    assert sorted(tree(project)) == ["moved", "moved/in", "moved/in/a.py", "used", "used/.env"]
    writer("undo_patch")
    assert tree(project) == before
    writer("apply_patch", patch=deletion("a.py"), workdir="moved")
    writer("apply_patch", patch=envelope("Delete File: pkg/two/a.py"))
    assert (project / "moved").is_dir() and (project / "pkg/two").is_dir()
