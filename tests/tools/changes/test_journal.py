"""Going back from faults that are hard to cause from outside, and retention."""

import errno
import os
import sys
import threading

import pytest
from django.db import OperationalError

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors
from hermesbridge.models import Group
from tests.support.files import tree
from tools.access import paths, roots
from tools.changes import freeing, journal
from tools.commands import rules
from tools.fs import disk, safe_open
from tools.models import Change
from tools.patches import apply
from tools.shell import environment
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest

PATCH = "--- a/kept\n+++ b/kept\n@@\n-old\n+new\n--- /dev/null\n+++ b/added\n@@\n+new\n"


@pytest.fixture
def caller(transactional_db, tmp_path):
    (tmp_path / "kept").write_bytes(b"old\n")
    roots.approve(str(tmp_path), read_only=False)
    config.change({"read_only": False, "allow_patch": True})
    client = clients.add("patcher", [Group.WORKBENCH])
    return clients.active()[client.pk]


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("hard_links", [True, False])
@pytest.mark.parametrize("error", [OperationalError("database or disk is full"), KeyboardInterrupt()])
def test_a_change_that_cannot_be_recorded_is_taken_back(caller, tmp_path, monkeypatch, hard_links, error):
    if not hard_links:
        monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "No hard links")))
    with monkeypatch.context() as fault, pytest.raises(type(error)):
        fault.setattr(Change, "save", raising(error))
        apply.apply(caller, PATCH)
    assert tree(tmp_path) == {"kept": b"old\n"}
    apply.apply(caller, PATCH)
    assert tree(tmp_path) == {"kept": b"new\n", "added": b"new\n"}


def test_an_edit_made_after_a_crash_is_not_lost_to_recovery(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(Change, "save", raising(SystemExit()))
    with pytest.raises(SystemExit):
        apply.apply(caller, PATCH)
    (tmp_path / "kept").write_bytes(b"the owner's\n")
    journal.recover()
    found = tree(tmp_path)
    assert found.pop("kept") == b"the owner's\n"
    assert [(name.endswith(".saved"), data) for name, data in found.items()] == [(True, b"old\n")]


def refusal_to_add(caller, path):
    with pytest.raises(BridgeError) as caught:
        apply.apply(caller, f"--- /dev/null\n+++ {path}\n@@\n+new\n")
    return caught.value.code


def test_a_patch_cannot_take_the_place_of_a_trusted_program(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "owners_path", lambda: (f"{tmp_path}/bin",))
    rules.add("git status")
    assert {refusal_to_add(caller, f"bin/{name}") for name in ("rg", "hermes", "Git")} == {"protected_path"}
    for harmless in ("bin/mine", "git"):
        apply.apply(caller, f"--- /dev/null\n+++ {harmless}\n@@\n+new\n")
    monkeypatch.setattr(sys, "prefix", f"{tmp_path}/venv")
    assert f"{tmp_path}/venv" in paths.bridge_files()


def test_a_read_only_root_holds_in_any_letter_case(caller, tmp_path):
    (tmp_path / "vendor").mkdir()
    roots.approve(str(tmp_path / "vendor"), read_only=True)
    assert refusal_to_add(caller, "VENDOR/file") == "read_only"


def test_a_patch_lands_with_only_the_calls_that_windows_has(caller, tmp_path, monkeypatch):
    link = os.link
    monkeypatch.setattr(safe_open, "CAN_WALK", False)
    monkeypatch.setattr(os, "link", lambda source, target: link(source, target))
    apply.apply(caller, PATCH)
    assert tree(tmp_path) == {"kept": b"new\n", "added": b"new\n"}
    undo.undo(UndoRequest())
    assert tree(tmp_path) == {"kept": b"old\n"}


def test_an_edit_saved_while_a_file_is_being_replaced_is_not_lost(caller, tmp_path, monkeypatch):
    replace = disk.replace_keeping

    def save_then_replace(*names):
        (tmp_path / "saving").write_bytes(b"the owner's\n")
        (tmp_path / "saving").rename(tmp_path / "kept")
        replace(*names)

    monkeypatch.setattr(disk, "replace_keeping", save_then_replace)
    with pytest.raises(BridgeError, match="Something else changed"):
        apply.apply(caller, PATCH)
    assert tree(tmp_path) == {"kept": b"the owner's\n"}


@pytest.fixture
def many(caller, tmp_path):
    """A patch that replaces more files than are synced singly, and the tree that it leaves."""
    names = [f"file{number}" for number in range(60)]
    for name in names:
        (tmp_path / name).write_bytes(b"old\n")
    patch = "".join(f"--- a/{name}\n+++ b/{name}\n@@\n-old\n+new\n" for name in names)
    freeing.pool.submit(lambda: None).result()
    return patch, {"kept": b"old\n"} | dict.fromkeys(names, b"new\n")


def held_in(folder):
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(f"{folder}/.hermesbridge-")]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux holds them.")
@pytest.mark.parametrize(("on_a_disk", "limit", "held"), [(True, 1024, 60), (True, 80, 20), (False, 1024, 0)])
def test_many_old_files_are_freed_after_the_reply(caller, many, tmp_path, monkeypatch, on_a_disk, limit, held):
    patch, patched = many
    before, disk_is_done = tree(tmp_path), threading.Event()
    monkeypatch.setattr(os, "major", lambda _: int(on_a_disk))
    monkeypatch.setattr(descriptors, "limit", lambda: limit)
    freeing.pool.submit(disk_is_done.wait)
    try:
        apply.apply(caller, patch)
        assert (tree(tmp_path), len(held_in(tmp_path))) == (patched, held)
        undo.undo(UndoRequest())
        assert (tree(tmp_path), len(held_in(tmp_path))) == (before, held)
    finally:
        disk_is_done.set()
    freeing.pool.submit(lambda: None).result()
    assert held_in(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux holds them.")
@pytest.mark.parametrize("lacking", ["descriptors", "threads"])
def test_many_old_files_are_freed_at_once_if_need_be(caller, many, tmp_path, monkeypatch, lacking):
    patch, patched = many
    real_open = os.open

    def open_only_ten(path, *arguments, **options):
        if len(held_in(tmp_path)) >= 10:
            raise OSError(errno.EMFILE, "Too many open files")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "major", lambda _: 1)
    if lacking == "descriptors":
        monkeypatch.setattr(os, "open", open_only_ten)
    else:
        monkeypatch.setattr(freeing.pool, "submit", raising(RuntimeError("can't start new thread")))
    apply.apply(caller, patch)
    assert (tree(tmp_path), held_in(tmp_path)) == (patched, [])
