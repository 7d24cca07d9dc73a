import os
import unicodedata

import pytest

from tools.access import roots
from tools.searching import query, search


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
        write(name, "one\r\nCafé (--x)\r\n".encode(codec))
    write("binary", "\0\1\2Café (--x)".encode())
    os.mkfifo(project / "pipe")
    expected = [f"{name}:2: Café (--x)" for name in ("bom", "latin", "utf16", "utf8")]
    assert find(text="CAFÉ (") == find(text="--x") == expected
    assert find(text="café", case_sensitive=True)[0].startswith("[No matches")
    assert find(text="--x", path="utf8", context=1) == ["utf8-1- one", "utf8:2: Café (--x)"]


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
    assert find(text="hit")[-1].startswith(f"[Stopped after {search.MAX_SECONDS} s")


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
    for pattern in (f"{project}/src/**/*.py", "/src/db/*.py", "src/db/*.py", "db/"):
        for path in (None, "src/db", "src/db/a.py"):
            assert find(pattern=pattern, path=path) == ["src/db/a.py"]
    assert find(pattern=f"{project.name}/*.py")[0].startswith("[No matches")
    assert "FOLDER/" in find(pattern="db")[0]
    assert "unless regex" in find(text="secret|other")[0]


def test_a_root_that_an_outer_root_ignores_is_searched_once(find, project, write):
    write(".git/HEAD"), write(".gitignore", "ignored/\n")
    for name in ("ignored", "plain"):
        roots.approve(str(write(f"{name}/file").parent), read_only=False)
    assert find(text="secret") == ["ignored/file:1: secret", "plain/file:1: secret"]
