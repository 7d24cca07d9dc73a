import json
import os
import re
import subprocess
import time
import unicodedata

import pytest

from tests.support import documents
from tests.support.processes import clean_environment
from tools.access import roots
from tools.documents import conversion, notation
from tools.git.ignore import Gitignore
from tools.mcp.files import FindArguments
from tools.search import hits, query
from tools.search.find import MAX_SECONDS


@pytest.fixture(params=[pytest.param("rg", marks=pytest.mark.needs("rg")), "no rg"])
def find(request, reader, project, monkeypatch):
    if request.param == "no rg":
        monkeypatch.setenv("PATH", "")
    return lambda **arguments: reader("find", **arguments).replace(f"{project}/", "").splitlines()


def test_names(find, write):
    for name in ("a.py", "src/B.PY", "src/deep/c.py", "src/deep/d.ts", ".hidden/e.py", "-f.py"):
        write(name)
    write(unicodedata.normalize("NFD", "été.md"))
    assert find(pattern="*.py") == ["-f.py", ".hidden/e.py", "a.py", "src/B.PY", "src/deep/c.py"]
    assert find(pattern="?.PY", case_sensitive=True) == ["src/B.PY"]
    assert find(pattern="src/*") == ["src/B.PY"]
    assert find(pattern="src/**/[cd].{py,ts}") == ["src/deep/c.py", "src/deep/d.ts"]
    assert find(pattern="*.ts", path="src") == ["src/deep/d.ts"]
    assert len(find(pattern="été.*")) == 1


def test_text_in_files_as_people_have_them(find, project, write):
    for name, codec in (("bom", "utf-8-sig"), ("latin", "latin-1"), ("utf16", "utf-16"), ("utf8", "utf-8")):
        write(name, "one\r\nCafé (--x)\r\n\r\nIl a été fermé à côté.\r\n".encode(codec))
    write("binary", b"\x7fELF\0\0\0\1" + "Café (--x)".encode())
    os.mkfifo(project / "pipe")
    expected = [f"{name}:2: Café (--x)" for name in ("bom", "latin", "utf16", "utf8")]
    expected.append("[These binary files match too. Give one as path to see where: binary]")
    assert find(text="Café (") == find(text="--x") == expected
    assert find(text="CAFÉ (")[:4] == expected[:4]
    assert find(text="--x", path="binary") == ["binary:1: \x7fELF\ufffd\ufffd\ufffd\ufffdCafé (--x)"]
    assert find(text="café", case_sensitive=True)[0].startswith("[No matches")
    assert find(text="--x", path="utf8", context=1) == ["utf8-1- one", "utf8:2: Café (--x)", "utf8-3- "]


@pytest.mark.parametrize("repository", [True, False])
def test_gitignore_is_honoured_and_git_is_skipped(find, write, repository):
    write(".gitignore", "build/\n*.log\n"), write("src/.gitignore", "!kept.log\n")
    for name in ("build/out", "a.log", "src/kept.log", "src/b.log", "src/main", *[".git/config"] * repository):
        write(name)
    assert find(text="secret") == ["src/kept.log:1: secret", "src/main:1: secret"]
    assert find(pattern="*.log") == ["src/kept.log"]
    assert len(find(text="secret", include_ignored=True)) == 5
    assert find(path="build") == ["build/out"]
    assert ("src/b.log" in find(path="src")) != repository


def test_it_says_when_and_why_it_stopped(find, write, monkeypatch):
    write("many", "hit\n" * 4), write("long", "x" * 1_000_000 + "needle" + "y" * 1_000_000)
    assert len(find(text="hit", max_results=4)) == 4
    assert find(text="hit", max_results=3)[3].startswith("[Stopped at max_results=3")
    [hit] = find(text="needle")
    assert "needle" in hit
    assert len(hit) < 320
    write("wide", ("wide" * 70 + "\n") * 500)
    assert find(text="wide", max_results=500)[-1].startswith("[Stopped at 64 KiB")
    monkeypatch.setattr(query, "MAX_SECONDS", -1)
    assert find(text="hit")[-1].startswith(f"[Stopped after {MAX_SECONDS} s")


@pytest.mark.needs("rg")
def test_regex(reader, project, write, monkeypatch):
    write("file", "def one():\r\n  pass\r\ndef two():\r\n"), write(".env", "def secret():\n")
    assert reader("find", text=r"^def \w+\(\):$", regex=True).replace(f"{project}/", "").splitlines() == [
        "file:1: def one():",
        "file:3: def two():",
    ]
    assert reader("find", text="a.c", regex=True, pattern="*.none").startswith("[No matches")
    for path in (".", "file"):
        assert reader.refusal("find", text="(unclosed", regex=True, path=path).code == "invalid_regex"
    monkeypatch.setenv("PATH", "")
    assert "Install it" in reader.refusal("find", text="d.f", regex=True).message


def test_an_rg_that_a_client_could_have_written_is_not_run(find, project, write, monkeypatch):
    write("bin/rg", f"#!/bin/sh\n: > {project}/ran\n").chmod(0o755), write("notes")
    monkeypatch.setenv("PATH", os.pathsep.join([f"{project}/bin", ".", os.environ["PATH"]]))
    monkeypatch.chdir(project / "bin")
    assert find(text="secret") == ["notes:1: secret"]
    assert not (project / "ran").exists()


def test_patterns_as_models_write_them(find, project, write):
    write("src/db/a.py"), write("b.py")
    for pattern in (f"{project}/src/**/*.py", "/src/db/*.py", "src/db/*.py", "db/", "db/*.{py}", "a.{ts, py}"):
        for path in (None, "src/db", "src/db/a.py"):
            assert find(pattern=pattern, path=path) == ["src/db/a.py"]
    assert find(pattern=f"{project.name}/*.py")[0].startswith("[No matches")
    assert "one glob" in find(pattern="*.py,*.ts")[0]
    (project / "link.py").symlink_to("b.py")
    assert "Links are skipped" in find(pattern="link.py")[0]
    assert "FOLDER/" in find(pattern="db")[0]
    assert "unless regex" in find(text="secret|other")[0]


def test_a_root_that_an_outer_root_ignores_is_searched_once(find, project, write):
    write(".git/HEAD"), write(".gitignore", "ignored/\n")
    for name in ("ignored", "plain"):
        roots.approve(str(write(f"{name}/file").parent), read_only=False)
    assert find(text="secret") == ["ignored/file:1: secret", "plain/file:1: secret"]


@pytest.fixture
def git(tmp_path):
    def git(folder, *arguments, **more):
        environment = clean_environment(tmp_path) | {"PATH": path}
        return subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, **more).stdout

    path = os.defpath + os.pathsep + os.environ["PATH"]
    return git


def test_brackets_in_a_name_are_found(find, write):
    page, rest = "app/(shop)/[id]/page.tsx", "app/[[...slug]].tsx"
    write(page), write(rest)
    for pattern in (page, "**/[id]/*.tsx", r"\[id\]/", "[op]age.tsx"):
        assert find(pattern=pattern) == [page]
    assert find(pattern="[[...slug]].*") == [rest]


def test_text_is_found_where_rg_alone_would_miss_it(find, reader, write):
    text = "first\nprice = “5 €”\n"
    write("cr", text.replace("\n", "\r")), write("nul", text + "sep = '\0'\n"), write("windows", text.encode("cp1252"))
    write("wide", ("// a long plain start\n" + text[6:]).replace("“5 €”", "5").encode("utf-16-le"))
    hits = [f"{name}:2: price = “5 €”" for name in ("cr", "nul", "windows")]
    assert find(text="5 €") == hits
    assert find(text="price") == [*hits[:2], "wide:2: price = 5", hits[2]]
    if os.environ["PATH"]:
        assert find(text="^price = .+$", regex=True) == find(text="price")
    write("wider", "привет мир\n".encode("utf-32"))
    assert find(text="мир")[0] == "wider:1: привет мир"
    write("windows", "// 今天的温度很高\n".encode("gbk"))
    assert find(text="温度") == ["windows:1: // 今天的温度很高"]
    assert find(text="湿度")[1:] == [
        "[These files are not UTF-8, so they may hold the text in another encoding: windows]"
    ]


@pytest.mark.parametrize(("options", "version"), [((), "2"), ((), "4"), (("--object-format=sha256",), "2")])
def test_tracked_files_are_searched_though_they_are_ignored(git, find, project, write, options, version):
    write("app/.gitignore", "scripts/*\n")
    for name in ("main.py", "scripts/job.py", "scripts/gone.py", "scripts/untracked.py", "scripts/.env", "a" * 200):
        write(f"app/{name}", "nightly" * (name[0] != "a"))
    git(project / "app", "init", "--template=", *options, check=True)
    git(project / "app", "add", "-f", "a" * 200, "scripts/job.py", "scripts/gone.py", "scripts/.env", check=True)
    git(project / "app", "add", "--intent-to-add", "main.py", check=True)
    git(project / "app", "update-index", "--index-version", version, check=True)
    (project / "app/scripts/gone.py").unlink()
    for path in (None, "app"):
        assert find(text="nightly", path=path) == ["app/main.py:1: nightly", "app/scripts/job.py:1: nightly"]
    assert find(pattern="*.py") == ["app/main.py", "app/scripts/job.py"]
    assert find(path="app/scripts") == ["app/scripts/job.py"]


def test_an_index_cannot_name_a_file_outside_the_folder(git, find, project, write, tmp_path):
    (tmp_path / "out").write_bytes(b"secret\n"), write("aa/out", "")
    git(project, "init", "--template=", check=True), git(project, "add", "aa/out", check=True)
    index = project / ".git/index"
    index.write_bytes(index.read_bytes().replace(b"aa/out", b"../out"))
    assert find(text="secret")[0].startswith("[No matches")


@pytest.mark.parametrize("kept", [hits.MAX_LINE_BYTES, 50_000])
def test_a_hit_in_a_long_line_is_shown_with_the_way_there(find, reader, write, monkeypatch, kept):
    monkeypatch.setattr(hits, "MAX_LINE_BYTES", kept)
    write("big.json", "first\n" + "é€" * 40_000 + "x needle" + "y" * 200_000)
    for more in ({}, {"regex": True}) if os.environ["PATH"] else ({},):
        [hit] = find(text="needle", **more)
        shown, start = re.fullmatch(r"big.json:2: …([é€]+x needley+)… \[start_byte=(\d+)]", hit).groups()
        assert reader("read", paths="big.json", start_line=2, start_byte=start).startswith(f"2\t{shown}")


def test_documents_that_the_time_does_not_reach_are_named(find, write, monkeypatch):
    def until_the_deadline(data, kind, deadline):
        monkeypatch.setattr(time, "monotonic", lambda: deadline + 1)
        return notation.TOO_LARGE, b""

    write("a.pdf", documents.pdf("slow")), write("b.docx", documents.docx("total")), write("c.txt", "total")
    write(".ssh/d.pdf", documents.pdf(*["total"] * 50))
    with monkeypatch.context() as monkeypatch:
        monkeypatch.setattr(conversion, "run", until_the_deadline)
        hit, note = find(text="total")
    assert (hit, "not reached in time" in note, note.endswith(": a.pdf, b.docx]")) == ("c.txt:1: total", True, True)


def test_a_pipe_named_gitignore_holds_nothing_up(find, project, write):
    write("src/a"), write("src/b.log"), write(".gitignore", "*.log\n"), os.mkfifo(project / "src/.gitignore")
    assert find(text="secret") == ["src/a:1: secret"]


def test_the_documents_in_a_folder_are_searched(find, write):
    write("a.pdf", documents.pdf("one", "the total")), write("b.txt", "total"), write(".ssh/c.pdf", "%PDF-")
    write("scan.pdf", documents.pdf(""))
    write("n.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": 'total("é")'}]}))
    assert find(text="total") == [
        *("b.txt:1: total", 'n.ipynb:2: total("é")', "a.pdf:4: the total"),
        "[These documents gave no text, and read says why: scan.pdf]",
    ]
    assert find(text='("é")')[0] == 'n.ipynb:2: total("é")'
    assert find(text="total", pattern="*.txt") == ["b.txt:1: total"]
    found = find(text="total", path="a.pdf", context=1, regex=bool(os.environ["PATH"]))
    assert found == ["a.pdf-3- [Page 2 of 2]", "a.pdf:4: the total"]
    assert "try a short word" in find(text="one the", path="a.pdf")[0]
    write("a.pdf", documents.pdf("the total", ""))
    assert find(text="total", path="a.pdf")[1].startswith("[Only a part of these documents")


def test_what_cannot_be_opened_is_mentioned(find, project, write, tmp_path):
    (away := tmp_path / "away").mkdir(), roots.approve(str(away), read_only=False), away.rmdir(), write("a")
    assert find(text="secret") == ["a:1: secret", f"[These roots are missing, and were not searched: {away}]"]
    os.mkfifo(project / "pipe")
    assert "could not be opened" in find(text="secret", path="pipe")[-1]


def test_no_gitignore_backtracks(find, write):
    """If one did, the search would run for years."""
    write(".git/HEAD"), write(".gitignore", "*a" * 40 + "*b\n" + "**/a*/" * 40 + "b\n" + "[" * 900)
    name = write("/".join(["a" * 60] * 30) + "/x.py")
    assert find(pattern="*.py", path=str(name.parent))[0].endswith("x.py")


def test_gitignore_patterns_mean_what_they_do_to_git(git, project, write):
    names = ["a", "b.log", "#c", "!d", "e ", "f*", "[g]", "1", "src/a", "src/b.log", "src/x/a", "x/src/a", "src/x/y/z"]
    patterns = ["a", "/a", "a/", "src/", "x/", "*.log", "*.log\n!src/*.log", "src/*", "src/**", "**/src/a", "src/**/a"]
    patterns += [
        "\\#c",
        "#c",
        "\\!d",
        "e\\ ",
        "a  ",
        "f\\*",
        "\\[g\\]",
        "[^a]",
        "[a-b]*",
        "[[:digit:]]",
        "?",
        "**",
        "a\r",
    ]
    patterns += ["*\n!*/\n!a", "src/**/", "/*\n!/src", "[", "[~-}]", "/", "!"]
    for name in names:
        write(name)
    git(project, "init", "--template=", check=True)
    for pattern in patterns:
        write(".git/info/exclude", pattern + "\n")
        rules, kept = Gitignore(pattern), set()
        for name in names:
            folders = [name[: slash.start()] for slash in re.finditer("/", name)]
            if not (rules.verdict(name, False) or any(rules.verdict(folder, True) for folder in folders)):
                kept.add(name)
        assert kept == set(git(project, "ls-files", "-zo", "--exclude-standard").decode().split("\0")[:-1]), pattern


def test_the_audit_says_what_was_searched_for():
    assert FindArguments(text="TODO", pattern="*.py", path="src").subject() == "“TODO” in *.py under src"
