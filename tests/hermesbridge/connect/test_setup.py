"""`setup`, in a home where only the programs that a test puts there are installed."""

import io
import re
import sys

import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import Client
from tests.support.admin_in_process import LocalAdmin
from tools.models import Root

SWITCHES = ("read_only", "allow_patch", "allow_exec", "unlisted_commands")
CLOSED, EDIT, WORK = (True, False, False, "refuse"), (False, True, False, "refuse"), (False, True, True, "sandbox")


@pytest.fixture
def project(owner, monkeypatch, dead_url):
    """The current folder, on a machine with Codex and no Hermes."""
    (owner.user / ".codex").mkdir()
    (folder := owner.folder / "my project").mkdir()
    owner.hermes.rmdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", "")
    config.change({"port": 0, "hermes_a2a_url": dead_url, "hermes_api_url": dead_url})
    return folder


@pytest.fixture
def typing(monkeypatch):
    """Puts these lines on a terminal."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    return lambda *lines: monkeypatch.setattr(sys, "stdin", Terminal("".join(f"{line}\n" for line in lines)))


def switches():
    return tuple(map(config.show().get, SWITCHES))


def roots():
    return {root.path: root.read_only for root in Root.objects.all()}


def groups():
    return {client.name: client.groups for client in Client.objects.filter(revoked=False)}


def test_yes_takes_the_current_folder_to_work_and_can_be_repeated_and_rolled_back(owner, project):
    before = owner.files()
    said = owner.run("setup", "--yes")
    assert (roots(), switches(), groups()) == ({str(project): False}, WORK, {"codex": ["workbench"]})
    granted = said.partition("This grants:")[2].partition("\n\n")[0]
    assert str(project) in granted and "codex can" in granted and "command" in granted
    assert ", 0 failed." in said and "Restart Codex." in said

    connected = owner.files()
    again = owner.run("setup", "--yes")
    assert "Nothing that clients do not have already." in again and "Restart" not in again
    assert (owner.files(), switches()) == (connected, WORK)

    owner.run("rollback", "--apply")
    assert (owner.files(), groups()) == (before, {})
    owner.run("setup", "--yes")
    assert groups() == {"codex": ["workbench"]}


def test_a_level_is_changed_only_when_it_is_named(owner, project):
    owner.run("setup")
    assert switches() == CLOSED
    owner.run("setup", "--access", "work")
    assert "No client can run commands any more." in owner.run("setup", "--access", "edit")
    owner.run("setup", "--yes")
    assert switches() == EDIT
    config.change({"read_only": True})
    owner.run("setup", "--yes")
    assert config.show()["read_only"]
    owner.run("setup", "--access", "read")
    (inner := project / "inner").mkdir()
    owner.run("setup", inner, "--yes")
    assert (roots(), switches()) == ({str(project): True}, CLOSED)


def test_a_folder_to_read_stays_so_beside_one_to_work_in(owner, project):
    (notes := owner.folder / "notes").mkdir()
    owner.run("setup", notes, "--access", "read")
    owner.run("setup", "--access", "work")
    owner.run("setup", notes, "--access", "read")
    assert (roots(), switches()) == ({str(notes): True, str(project): False}, WORK)


def test_the_home_and_the_bridges_own_code_are_not_approved_unnamed(owner, project, monkeypatch):
    for folder in (owner.user, owner.folder, program.CODE / "docs"):
        monkeypatch.chdir(folder)
        assert "Folder:   none" in owner.run("setup", "--yes")
    assert (roots(), switches()) == ({}, CLOSED)


@pytest.mark.parametrize("path", ["absent", ""])
def test_a_wrong_folder_changes_nothing(owner, project, path):
    before = owner.files()
    with pytest.raises(BridgeError, match="folder"):
        owner.run("setup", path, "--yes")
    assert (owner.files(), switches(), groups()) == (before, CLOSED, {})


def test_with_hermes_the_others_may_give_it_tasks_and_are_told_so(owner, project):
    owner.run("setup", "--yes")
    owner.hermes.mkdir()
    (owner.user / ".gemini").mkdir()
    said = owner.run("setup", "--yes")
    assert groups() == {
        "codex": ["workbench"],
        "gemini": ["workbench", "delegate"],
        "hermes": ["workbench", "workers"],
        "hermes-identity": ["identity"],
    }
    assert "can give tasks to Hermes" in said and "your shell" not in said
    assert "hermes gateway restart" in said and ", 0 failed." in said
    assert f"`{program.NAME} connect codex --allow workbench,delegate`" in said


def test_only_the_named_are_connected_and_one_that_was_revoked_must_be_named(owner, project):
    owner.run("setup", "--connect", "cursor", "--connect", "opencode", "--yes")
    assert set(groups()) == {"cursor", "opencode"}
    owner.run("client", "revoke", "cursor")
    assert "Cursor is left out" in owner.run("setup", "--yes")
    assert set(groups()) == {"codex", "opencode"}


def test_a_broken_file_keeps_only_its_own_program_out(owner, project):
    owner.write(owner.user / ".cursor/mcp.json", "{oops")
    with pytest.raises(BridgeError, match=r"Cursor cannot be connected.*line 1"):
        owner.run("setup", "--yes")
    assert (set(groups()), switches()) == ({"codex"}, WORK)


def test_on_a_terminal_it_asks_and_no_leaves_no_trace(owner, project, typing):
    (owner.user / ".cursor").mkdir()
    before = owner.files()
    for answers in (["", "", "y", "y", "no"], ["", "work"]):
        typing(*answers)
        with pytest.raises(SystemExit, match="Nothing was changed"):
            owner.run("setup")
        assert (owner.files(), roots(), switches(), groups()) == (before, {}, CLOSED, {})
        assert not list(owner.home.glob("tokens/*"))
    typing(f"'{project}'", "all", "Edit", "n", "what?", "", "")
    owner.run("setup")
    assert (roots(), switches(), set(groups())) == ({str(project): False}, EDIT, {"cursor"})
    typing()
    owner.run("setup", "--yes")


def test_where_hermess_terminal_is_a_container_full_rights_are_offered_and_never_assumed(owner, project, typing):
    def is_unconfined():
        return Client.objects.get(name="codex").delegation.unconfined

    owner.write(owner.hermes / "config.yaml", "terminal: {backend: docker}\n")
    assert "client set codex --unconfined" in owner.run("setup", "--yes")
    assert "docker" in owner.doctor("unconfined")["unconfined:codex"].detail
    typing("", "", "y", "y", "", "y")
    owner.run("setup")
    assert not is_unconfined()
    typing("", "", "y", "y", "y", "y")
    assert "amounts to your shell" in owner.run("setup")
    assert is_unconfined() and not Client.objects.get(name="hermes").delegation.unconfined


@pytest.mark.parametrize(("level", "expected"), [("Read", CLOSED), ("Edit", EDIT), ("Work", WORK)])
def test_the_dashboards_checklist_offers_each_level_and_asks_first(owner, project, client, level, expected):
    owner.run("client", "add", "codex")
    admin = LocalAdmin(client)
    page = re.search(rf'href="/admin/([^"]+)">{level}<', admin.get(""))[1]
    assert re.search(r'value="(\w+)"[^>]* checked', admin.get(page))[1] == (access := level.lower())
    for wrong, cause in (("my project", "full path"), (project / "absent", "folder")):
        assert re.search(f"errorlist.*{cause}", admin.save(page, path=wrong))
    assert any(str(project) in sentence for sentence in admin.opens(page, path=project, access=access))
    assert (roots(), switches()) == ({}, CLOSED)

    assert "Approve a folder<span" in admin.save(page, path=f' "{project}" ', access=access)
    assert (roots(), switches()) == ({str(project): level == "Read"}, expected)
