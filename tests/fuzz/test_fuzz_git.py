"""Git's files, which a cloned project or a command may have written: .gitignore, the index and the configuration."""

import os
import re
import subprocess

import pytest
from hypothesis import assume, example
from hypothesis import strategies as st

from tests.support.fuzzing import AWKWARD, flood, fuzz, joined, mutated, quickly
from tests.support.processes import clean_environment
from tools.git import config, repository
from tools.git.ignore import Gitignore

NAMES = ["a", "b", "ab", "a b", ".a", "-", "]", "!a", "#a", "*", "d/a", "d/d/b", "d/d/d/ab"]
GLOB = ["a", "b", "d", "*", "?", "/", "/", "**/", "[ab]", "[a-c]", "[]a]", "\\*", "\\!", "\\ ", " ", "!", "#", ".", "-"]
MISREAD_BY_OLD_GIT = re.compile(r"^(?=.*/)!?+[^*?\[\\\n]+(?<!/)\*\*", re.MULTILINE)
"""Git 2.39 lets `a**/b` match `ab`. Its manual and git 2.56 do not."""


def git(folder, *words, **options):
    environment = clean_environment(folder)
    return subprocess.run(["git", *words], cwd=folder, env=environment, capture_output=True, **options).stdout


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    git(top := tmp_path_factory.mktemp("repository"), "init", check=True)
    for name in NAMES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    return top


@fuzz(60, lines=st.lists(joined([*GLOB, "[!a]", "[^/]", "[[:alpha:]]", "d/**\n", "\r\n"], 4), max_size=4))
@example(lines=["d/[^/]"])
def test_a_gitignore_means_what_it_does_to_git(top, lines):
    (top / ".git/info/exclude").write_bytes((text := "\n".join(lines) + "\n").encode())
    assume(not MISREAD_BY_OLD_GIT.search(text))
    rules = Gitignore(text)

    def is_ignored(name):
        folders = (name[:at] for at, character in enumerate(name) if character == "/")
        return any(rules.verdict(folder, True) for folder in folders) or rules.verdict(name, False)

    listed = git(top, "ls-files", "-z", "--others", "--exclude-standard", check=True).decode().split("\0")[:-1]
    assert sorted(name for name in NAMES if not is_ignored(name)) == sorted(listed)


@fuzz(60, pattern=joined([*GLOB, "[", "**"], 4).map(str.strip))
@example(pattern="d/**/")
@example(pattern="[/[ab]")
@example(pattern="***/a")
@example(pattern="[\\!a]")
def test_a_protected_pattern_covers_all_that_git_would_ignore(top, pattern):
    assume(not MISREAD_BY_OLD_GIT.search(pattern))
    (top / ".git/info/exclude").write_bytes(f"{pattern}\n".encode())
    listed = git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", check=True).decode()
    assert [name for name in listed.split("\0")[:-1] if not Gitignore(pattern).covers(f"/{name}")] == []


@pytest.mark.filterwarnings("error")
@fuzz(150, text=joined([*GLOB, "[", "]", "^", "[:", ":]", "z-a", "&&", "--", "~~", "||", *AWKWARD[:-1]], 10))
def test_any_gitignore_gives_a_verdict(text):
    rules = Gitignore(text)
    assert rules.verdict("d/a\n", False) in (True, False, None) and rules.covers("d/a/") in (True, False)


@pytest.mark.parametrize("piece", ["*a", "**/", "**/a/", "*?", "[", "[a", "[[:a", "\\", "[\\]"])
def test_no_gitignore_line_backtracks(piece):
    with quickly():
        rules = Gitignore((piece * (990 // len(piece)) + "*b\n") * 20)
        assert not rules.verdict(path := "a/" * 100 + "a" * 255, False) and not rules.covers(path)


@pytest.fixture(scope="module")
def indexes(top, tmp_path_factory):
    made = {}
    for version in "234":
        git(folder := tmp_path_factory.mktemp("index"), "init", check=True)
        git(folder, f"--work-tree={top}", "add", ".", check=True)
        git(folder, f"--work-tree={top}", "rm", "--cached", "a", check=True)
        git(folder, f"--work-tree={top}", "add", *["--intent-to-add"] * (version != "2"), "a", check=True)
        git(folder, "update-index", f"--index-version={version}", check=True)
        assert sorted(repository.tracked(folder)) == sorted(NAMES)
        made[folder] = (folder / ".git/index").read_bytes()
    return made


SPLICES = st.tuples(st.integers(0, 12) | st.integers(0, 1000), st.integers(0, 9), st.binary(max_size=9))


@fuzz(150, choice=st.integers(0, 2), splices=st.lists(SPLICES, max_size=4), end=st.none() | st.integers(0, 1000))
def test_a_damaged_index_gives_names_or_nothing(indexes, choice, splices, end):
    folder, data = list(indexes.items())[choice]
    for at, cut, piece in splices:
        data = data[:at] + piece + data[at + cut :]
    (folder / ".git/index").write_bytes(data := data[:end])
    names = list(repository.tracked(folder))
    assert len(names) <= len(data) // 60 and not any("\0" in name for name in names)
    assert len(repository.staged(data)) in (0, 64)


@pytest.mark.parametrize("piece", ["\0", "\xff", "\x81", "\x81" * 62 + "\0a\0"])
@pytest.mark.parametrize("version", "\2\4")
def test_an_index_that_claims_endless_entries_is_read_quickly(tmp_path, piece, version):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/index").write_bytes(
        data := f"DIRC\0\0\0{version}\xff\xff\xff\xff{flood(piece)}".encode("latin-1")
    )
    with quickly():
        assert all(len(name) <= 4096 for name in repository.tracked(tmp_path)) and repository.staged(data) == ""


CONFIGS = [
    '[core]\n\tbare = false\n\tpager = x\n[remote "o"]\n\turl = /a ; b\n',
    "[user] name = a\\\n[core]\npager\r\n",
]
SYNTAX = ["[core]", "[a.b]", '[a "b\\"]"]', "]", "pager = x", "=", "\\\n", "\\\\\n", "\\\r\n", "#", ";", "\n"]


@fuzz(100, text=mutated(CONFIGS, SYNTAX))
def test_git_obeys_no_setting_that_the_reader_misses(top, text):
    """Whatever the reader does not understand, the guard takes for harmful."""
    (top / ".git/fuzzed").write_bytes(data := text.encode(errors="ignore"))
    found = {setting.name for setting in config.settings(data)}
    for key in os.fsdecode(git(top, "config", "--file=.git/fuzzed", "--list", "--name-only", "-z")).split("\0")[:-1]:
        section, *middle, name = key.split(".") if "." in key else ("", key)
        is_in_doubt = any(not each or each.startswith("?") for each in found)
        assert is_in_doubt or key in found or f"{section}{'.*' * bool(middle)}.{name}" in found


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [
        *((start, " ", end) for start in ("a", "a=", "a=b", "[a") for end in ("!", "\0")),
        ("[", "a", "]\n" + "b\n" * 20_000),
        *(("[core]\nhookspath=", piece, "") for piece in ("a/", '"', "../", "a\nhookspath=")),
        ("[include]\n", "path=/dev/null\n", ""),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_flood_in_a_configuration_is_read_quickly(tmp_path, start, piece, end):
    (tmp_path / "config").write_text(start + flood(piece) + end, encoding="ascii")
    with quickly():
        assert 0 < len(list(config.controls(str(tmp_path)))) < 200
