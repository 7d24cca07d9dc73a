"""Each folder keeps the level that it was given, and a remote client the folders that it had."""

import io
import sys

import pytest

from hermesbridge.errors import BridgeError
from tests.support.admin_in_process import LocalAdmin
from tests.support.bridge import Client
from tests.support.files import put
from tools.models import Root

SET_UP = "tools/root/set-up/"


@pytest.fixture
def level_of(outcome):
    """Gives what Codex may do in a folder. The command never starts, since its workdir is missing."""

    def level_of(folder):
        if outcome("codex", "write_file", path=folder / "new.txt", content="") != "ok":
            return "read"
        (folder / "new.txt").unlink()
        refusal = outcome("codex", "exec_command", cmd="true", workdir=folder / "absent")
        return "work" if refusal == "not_found" else "edit"

    return level_of


@pytest.mark.parametrize("second", ["read", "edit", "work"])
@pytest.mark.parametrize("first", ["read", "edit", "work"])
def test_setting_up_one_folder_leaves_another_as_it_is(owner, folders, level_of, first, second):
    for folder, level in zip(folders, (first, second), strict=True):
        owner.run("setup", folder, "--yes", "--access", level, "--connect", "codex")
    assert list(map(level_of, folders)) == [first, second]


@pytest.mark.parametrize(("switch", "level"), [("allow_exec", "edit"), ("allow_patch", "read")])
def test_a_folder_that_only_the_switches_held_back_keeps_its_level(owner, shop, taxes, level_of, switch, level):
    for key in {"allow_exec", switch}:
        owner.run("config", "set", key, "false")
    assert f"{shop} keeps its level, {level}" in owner.run("setup", taxes, "--yes", "--access", "work")
    assert (level_of(shop), level_of(taxes)) == (level, "work")


def test_opening_a_folder_to_commands_is_said_and_asked(owner, shop, taxes, level_of, client):
    assert "writable, no commands" in owner.run("root", "add", taxes, "--no-commands")
    assert level_of(taxes) == "edit"
    page = f"tools/root/{Root.objects.get(path=taxes).pk}/change/"
    assert LocalAdmin(client).opens(page, no_commands=False) == [f"codex can run commands in {taxes}."]
    assert f"can run commands in {taxes}" in owner.run("root", "add", taxes)
    assert level_of(taxes) == "work"


@pytest.mark.needs("bwrap")
def test_no_command_runs_or_writes_in_a_folder_that_is_only_to_be_edited(served):
    shop, taxes = served.folder / "shop", put(served.folder / "taxes" / "notes.txt", "taxes").parent
    inner, scripts = (put(folder / "notes.txt", "").parent for folder in (shop / "inner", taxes / "scripts"))
    for folder, level in ((taxes, "edit"), (inner, "edit"), (scripts, "work")):
        served.run("setup", folder, "--yes", "--access", level, "--connect", "codex")
    codex = Client(served.start(), "codex")
    for folder in (taxes, inner):
        assert codex.call("exec_command", cmd="true", workdir=str(folder)).code == "command_not_allowed"
        assert not codex.call("write_file", path=str(folder / "edited.txt"), content="").is_error
    assert [root.get("no_commands") for root in codex.call("workspace").json["roots"]] == [None, True, True, None]
    line = f"cat {taxes}/notes.txt; for each in {shop} {inner} {taxes} {scripts}; do touch $each/ran; done"
    assert codex.call("exec_command", cmd=line).json["output"].startswith("taxes")
    assert [(folder / "ran").exists() for folder in (shop, inner, taxes, scripts)] == [True, False, False, True]

    running = codex.call("exec_command", cmd="sleep 170", yield_time_ms=0).json["session_id"]
    served.run("root", "add", shop, "--no-commands")
    assert codex.call("write_stdin", session_id=running, yield_time_ms=30_000).json["ended_by"] == "forbidden"


def approve_by_setup(owner, client, folder):
    assert "not on the list of: chatgpt" in owner.run("setup", folder, "--yes", "--connect", "codex")


def approve_by_root_add(owner, client, folder):
    assert "not on the list of: chatgpt" in owner.run("root", "add", folder)


def approve_in_the_admin(owner, client, folder):
    LocalAdmin(client).save("tools/root/add/", path=folder)


@pytest.mark.parametrize("approve", [approve_by_setup, approve_by_root_add, approve_in_the_admin])
def test_a_remote_client_gains_no_later_folder(owner, shop, taxes, outcome, client, approve):
    owner.run("client", "add", "chatgpt", "--remote")
    approve(owner, client, taxes)
    assert outcome("chatgpt", "read", paths=["notes.txt"]) == "ok"
    assert outcome("chatgpt", "read", paths=[taxes / "notes.txt"]) == "outside_roots"
    assert outcome("codex", "read", paths=[taxes / "notes.txt"]) == "ok"
    owner.run("client", "set", "chatgpt", "--all-roots")
    assert outcome("chatgpt", "read", paths=[taxes / "notes.txt"]) == "ok"


def test_a_remote_client_gains_no_folder_that_was_off_but_keeps_one_that_is_turned_off_and_on(
    owner, shop, taxes, outcome, client
):
    admin, pages = LocalAdmin(client), "tools/root/{}/change/"
    owner.run("root", "add", taxes)
    admin.save(pages.format(Root.objects.get(path=taxes).pk), enabled=False)
    owner.run("client", "add", "chatgpt", "--remote")
    admin.save(pages.format(Root.objects.get(path=shop).pk), enabled=False)
    for folder in (shop, taxes):
        owner.run("root", "add", folder)
    assert outcome("chatgpt", "read", paths=["notes.txt"]) == "ok"
    assert outcome("chatgpt", "read", paths=[taxes / "notes.txt"]) == "outside_roots"


@pytest.fixture
def wide(owner, folders):
    (link := owner.folder / "link").symlink_to(owner.user)
    return ["/", owner.user, owner.folder, link]


def test_the_admin_asks_before_it_approves_a_disk_or_a_home_folder_even_with_no_client(owner, wide, folders, client):
    admin = LocalAdmin(client)
    for folder in wide:
        for question in (admin.opens(SET_UP, path=folder, access="work"), admin.opens("tools/root/add/", path=folder)):
            assert any("a whole disk" in each or "a whole home folder" in each for each in question)
    assert not Root.objects.exists()
    assert admin.opens(SET_UP, path=folders[0], access="work") == []


@pytest.mark.parametrize("command", [("root", "add"), ("setup", "--connect", "codex")])
def test_a_command_asks_before_it_approves_a_disk_or_a_home_folder(owner, shop, wide, monkeypatch, command):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for folder in wide:
        monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n"))
        with pytest.raises(BridgeError, match=r"a whole .* --yes"):
            owner.run(*command, folder)
        monkeypatch.setattr(sys, "stdin", Terminal("\n" * 5))
        with pytest.raises(SystemExit, match="Nothing was changed"):
            owner.run(*command, folder)
    assert Root.objects.count() == 1
    monkeypatch.setattr(sys, "stdin", Terminal("yes\n" + "\n" * 5))
    assert "Approve it anyway?" in owner.run(*command, owner.user)
    assert "a whole disk" in owner.run(*command, "/", "--yes")
    assert Root.objects.count() == 3
