"""Whatever `git diff` says of a random edit to a random tree, the bridge reproduces it, and undoes it."""

import os
import random
import shutil
import subprocess

import pytest

from tests.support.files import put
from tests.support.processes import clean_environment

LINES = [
    "",
    " ",
    "x",
    "x",
    "}",
    "\tx",
    "  y ",
    "-- a/f",
    "++ b/f",
    "-- ",
    "- ",
    "@@ -1 +1 @@",
    "\\ x",
    "```",
    "é",
    "😀",
]
LINES += ["*** Begin Patch", "diff --git a/x b/x", "a\rb", "a\x0cb", "a\u2028b"]
NAMES = ["f", "g.py", "with space", "é ü", 'q"uote', "tab\tbed", "b/f", "a/b/c", "d e/f", "-dash", "back\\slash"]


def random_lines(chance, style, most):
    texts = (chance.choice([*LINES, *[f"line {chance.random()}"] * 12]) for _ in range(chance.randint(0, most)))
    return [(text + chance.choice(style)).encode() for text in texts]


def finished(chance, lines):
    data = b"".join(lines)
    return b"\xef\xbb\xbf" * (chance.random() < 0.1) + (data[:-1] if chance.random() < 0.25 else data)


def random_trees(chance):
    old, new, names = {}, {}, chance.sample(NAMES, len(NAMES))
    for _ in range(5):
        name, style = names.pop(), chance.choice([["\n"], ["\n"], ["\r\n"], ["\n", "\r\n"]])
        lines, mode = random_lines(chance, style, 40), chance.choice([0o644, 0o644, 0o755])
        fate = chance.choice(["edit", "edit", "edit", "add", "delete", "move", "copy", "chmod"])
        if fate != "add":
            old[name] = (finished(chance, lines), mode)
        for _ in range(chance.randint(0, 4)):
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 3)] = random_lines(chance, style, 3)
        if fate == "copy":
            new[name] = old[name]
        if fate != "delete":
            name = names.pop() if fate in ("move", "copy") else name
            new[name] = (finished(chance, lines), mode ^ 0o111 if fate == "chmod" else mode)
    return old, new


def lay_out(folder, files):
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for name, (data, mode) in files.items():
        put(folder / name, data).chmod(mode)


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(f.relative_to(folder)): (f.read_bytes(), 0o755 if f.stat().st_mode & 0o100 else 0o644) for f in files}


@pytest.fixture(scope="module")
def project(server, tmp_path_factory):
    """The default root of a client of its own, since git's paths are relative."""
    folder = tmp_path_factory.mktemp("project")
    server.add_root(folder)
    yield folder, server.client("--root", folder)
    server.sql("DELETE FROM tools_rootgrant")
    server.sql("DELETE FROM tools_root WHERE id > 1")


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCH_SEEDS", 60))))
def test_a_git_diff_gives_the_edit_and_undo_gives_the_original(project, tmp_path, seed):
    (folder, client), chance = project, random.Random(seed)
    old, new = random_trees(chance)
    environment = clean_environment(tmp_path, GIT_DIR=tmp_path / "git", GIT_WORK_TREE=folder)

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, check=True).stdout

    def snapshot(files):
        lay_out(folder, files)
        (tmp_path / "git" / "index").unlink(missing_ok=True)
        git("add", "-A")
        return git("write-tree").decode().strip()

    git("init", "--template=")
    edited, original = snapshot(new), snapshot(old)
    options = chance.choice([[], [], ["-U1"], ["-U0"], ["--no-renames"], ["--find-copies-harder"], ["--no-prefix"]])
    patch = git("diff", *options, original, edited).decode()
    reply = client.call("apply_patch", patch=patch, create_dirs=True).json
    assert reply["ok"], (reply, patch)
    assert read(folder) == new, patch
    assert client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert read(folder) == old
