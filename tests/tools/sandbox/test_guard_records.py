"""What a killed server's command planted for git is taken back, whichever release wrote the guard's record."""

import os
import pickle
import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import pytest

from hermesbridge.storage import data_folder
from tests.support.files import put
from tools.models.commands import FlaggedFile
from tools.sandbox import guard_record, scratch
from tools.sandbox.git_guard import GitGuard
from tools.sandbox.guard_record import GuardRecord
from tools.sandbox.policy import Policy
from tools.scanner import scanner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux.")

HOOK = b"#!/bin/sh\n# caf\xe9\n"
migration = import_module("tools.migrations.0018_guard_records_as_json")


def migrate():
    editor = SimpleNamespace(connection=SimpleNamespace(settings_dict={"NAME": data_folder.database()}))
    migration.rewrite_guards(None, editor)


@pytest.fixture
def git_folder(owner):
    folder = owner.folder / "project" / ".git"
    for name in ("HEAD", "objects/a", "refs/a"):
        put(folder / name)
    put(folder / "hooks/pre-commit", HOOK).chmod(0o755)
    yield folder
    scanner.stop()


def save_as_now(guard, _monkeypatch):
    GuardRecord(guard, "coder", 7, True).save()


def save_as_0_2(guard, monkeypatch):
    """Pickle classes with the modules, names and fields of that release."""

    def in_module(name, made):
        made.__module__ = f"tools.commands.{name}"
        monkeypatch.setitem(sys.modules, made.__module__, sys.modules.get(made.__module__) or ModuleType(name))
        setattr(sys.modules[made.__module__], made.__name__, made)
        return made

    fields = [("guard", object), ("client_name", str), ("process_id", int), ("ends_with_the_server", bool)]
    kept = in_module("recovery", NamedTuple("Kept", fields))
    state = in_module("sandbox.git_guard", NamedTuple("State", [("mode", int), ("data", bytes), ("size", int)]))
    old, policy = (
        in_module("sandbox.git_guard", type("Guard", (), {}))(),
        in_module("sandbox.policy", type("Policy", (), {}))(),
    )
    vars(policy).update(read=[], write=guard._policy.write, deny_read=[], deny_write=[], network=False)
    [repository] = guard._known.values()
    before = {path: saved and state(*saved[:3]) for path, saved in repository.accepted.files.items()}
    vars(old).update(repositories=guard.repositories, _unlisted=set(), _sealed={}, _policy=policy, _before=before)
    put(Path(scratch.top(), "guard-7"), pickle.dumps(kept(old, "coder", 7, True)))


@pytest.mark.heavy
@pytest.mark.parametrize("save", [save_as_now, save_as_0_2])
@pytest.mark.parametrize("seconds_ago", [0, 3600])
def test_the_next_start_takes_back_only_what_changed_while_the_command_ran(git_folder, monkeypatch, save, seconds_ago):
    policy = Policy(write=[str(git_folder.parent)], deny_read=[], deny_write=[])
    save(GitGuard(policy, scanner.survey(policy.write, []), 7), monkeypatch)
    [record] = Path(scratch.top()).glob("guard-*")
    os.utime(record, (time.time() - seconds_ago,) * 2)
    put(git_folder / "hooks/pre-commit", "planted")
    migrate()
    guard_record.recover()
    flagged = list(FlaggedFile.objects.values_list("client_name", "source", "held"))
    hook = (git_folder / "hooks/pre-commit").read_bytes()
    assert (hook, flagged) == ((b"planted", []) if seconds_ago else (HOOK, [("coder", "process 7", "planted")]))
    assert not list(Path(scratch.top()).glob("guard-*"))


@pytest.mark.parametrize(
    ("name", "content"), [("guard-7", b""), ("guard-7", pickle.dumps(os.getcwd)), ("guard-7.json", b"{")]
)
def test_a_damaged_record_is_logged_and_does_not_stop_the_start(owner, caplog, name, content):
    put(Path(scratch.top(), name), content)
    migrate()
    guard_record.recover()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
