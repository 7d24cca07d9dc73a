"""What a command that a rule allows can and cannot do. tests/tools/sandbox has the shell, and Landlock alone."""

import json
import os

import pytest

from tests.support.files import put
from tools.sandbox import policy

TRY = """
import os
for attempt in {!r}:
    try:
        eval(attempt)
        print("yes")
    except OSError:
        print("no")
"""


@pytest.fixture
def can(python):
    def can(*attempts):
        reply = python(TRY.format(attempts))
        assert (reply["exit_code"], len(reply["output"].split())) == (0, len(attempts)), reply
        return [line == "yes" for line in reply["output"].split()]

    return can


def reads(path):
    return f"open({str(path)!r}, 'rb').read()"


def writes(path):
    return f"open({str(path)!r}, 'a').close()"


@pytest.mark.needs("landlock")
def test_it_reads_and_writes_only_its_own(server, can, folder, add_root, tmp_path):
    outside, key = put(tmp_path / "outside"), put(server.folder / "user" / ".ssh" / "key")
    add_root(tmp_path / "reference", read_only=True)
    reference = put(tmp_path / "reference" / "file")
    (folder / "link").symlink_to(outside)
    allowed = [writes("new"), "os.mkdir('d') or os.rename('new', 'd/new')", reads("/etc/passwd"), reads(reference)]
    assert all(can(*allowed, "open(os.environ['TMPDIR'] + '/x', 'w')", writes("/dev/null")))
    refused = [reads(outside), reads("link"), reads(key), reads(server.home / "tokens" / "writer")]
    refused += [
        writes(outside),
        writes(tmp_path / "new"),
        writes(reference),
        reads(f"/proc/{server.process.pid}/environ"),
    ]
    assert can(*refused) == [False] * len(refused)


@pytest.mark.needs("landlock", "bwrap")
def test_a_root_is_granted_around_what_must_stay_shut(server, can, folder, add_root):
    add_root(server.folder)
    add_root(folder / "frozen", read_only=True)
    add_root(folder / "frozen" / "thawed")
    add_root(folder / "off", enabled=False)
    beside, frozen = put(server.folder / "beside" / "file"), put(folder / "frozen" / "file")
    assert all(
        can(reads(beside), writes(beside), reads(frozen), writes(frozen.parent / "thawed" / "x"), "os.listdir()")
    )
    refused = [reads(server.home / "secret_key"), writes(server.home / "x"), reads(put(server.hermes_home / ".env"))]
    refused += [writes(frozen), reads(put(folder / "off" / "file")), "os.rename('frozen', 'moved')"]
    assert can(*refused) == [False] * len(refused)
    assert all(can(writes("new")))


@pytest.mark.needs("landlock")
def test_a_rule_adds_folders_or_opts_out(server, can, python, tmp_path, folder):
    readable, writable, neither = (put(tmp_path / name / "file") for name in "rwn")
    assert "with folders: " in python(reads(readable))["note"]
    (folder / "planted").symlink_to(neither.parent)
    folders = f"{readable.parent}\n{folder}/planted", str(writable.parent)
    server.sql("UPDATE tools_rule SET read_folders = ?, write_folders = ?", *folders)
    assert can(reads(readable), writes(readable), writes(writable), reads(neither)) == [True, False, True, False]
    server.sql("UPDATE tools_rule SET sandbox = 0")
    assert can(writes(neither)) == [True]


@pytest.mark.needs("landlock", "npm")
def test_git_pytest_and_npm_work_inside_it(server, allow, run, folder):
    put(server.folder / "user" / ".gitconfig", "[include]\n\tpath = ~/dotfiles/me\n")
    put(server.folder / "user" / "dotfiles" / "me", "[user]\n\tname = Owner\n\temail = owner@example.com\n")
    put(server.folder / "user" / ".npmrc", "fund=false\n")
    put(folder / "test_it.py", "def test_it(tmp_path):\n    assert tmp_path.is_dir()\n")
    put(folder / "package.json", json.dumps({"scripts": {"test": "node -p 6*7"}}))
    for program in ("git", "python -m pytest", "npm test"):
        allow(program)
    for cmd, said in [
        ("git init -b main", "Initialized"),
        ("git add .", ""),
        ("git commit -m 'First; of many'", "2 files changed"),
        ("git status", "working tree clean"),
        ("git log --format=%an", "Owner"),
        ("python -m pytest -q -p no:django -p no:hypothesispytest", "1 passed"),
        ("npm test", "42"),
    ]:
        reply = run(cmd)
        assert (reply["exit_code"], reply["sandboxed"]) == (0, True), reply
        assert said in reply["output"]
        assert "denied" not in reply["output"]


def test_a_folder_on_path_does_not_open_what_lies_around_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for secret in (".ssh/key", ".local/share/keyrings/login", ".cargo/credentials.toml"):
        opened = [path for name in ("bin", ".local/bin", ".cargo/bin") for path in policy.beside(f"{tmp_path}/{name}")]
        assert not any((tmp_path / secret).is_relative_to(path) for path in opened)
    put(tmp_path / "venv" / "pyvenv.cfg")
    assert policy.beside(os.path.join(tmp_path, "venv", "bin")) == [str(tmp_path / "venv")]


@pytest.mark.needs("landlock", "bwrap")
def test_doctor_tries_the_sandbox(server):
    checks = server.doctor()
    assert checks["sandbox"]["status"] == "ok"
    assert (checks["rules"]["status"], checks["patches"]["status"]) == ("warn", "ok")
