"""A backup, put back as the manual says."""

import shutil
import sqlite3

import pytest
from django.db import connection

from hermesbridge import config
from hermesbridge.auth import clients, standing_rights, tokens
from hermesbridge.storage import copies, database
from identity.models import Peer, PeerGrant
from tests.support.bridge import Client
from tests.support.oauth import App
from tests.support.processes import eventually
from tools.models import Root, Rule


def restore(bridge, backup):
    bridge.run("config", "set", "read_only", "true")
    bridge.stop()
    bridge.home.rename(bridge.folder / "aside")
    shutil.copytree(backup, bridge.home)


def is_let_in(bridge, headers):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    return bridge.request("POST", "/mcp", json=ping, headers=headers).status_code == 200


def test_no_token_grant_or_session_that_has_ended_comes_back(served):
    served.run("config", "set", "oauth_enabled", "true")
    served.start()
    revoked, rotated, untouched = (served.client(name=name) for name in ("revoked", "rotated", "untouched"))
    ended_app, other_app = (App(served, host=None).sign_in("untouched") for _ in range(2))
    browser = served.admin.http
    cookies = dict(browser.cookies)
    served.run("backup", backup := served.folder / "backup")
    served.run("client", "revoke", "revoked")
    served.run("client", "rotate", "rotated")
    served.run("oauth", "revoke", 1)
    served.admin.press(served.admin.get(""), "Log out")
    restore(served, backup)
    served.start(served.url.rpartition(":")[2])

    ways_in = (revoked.headers, rotated.headers, ended_app.bearer, untouched.headers, other_app.bearer)
    assert [is_let_in(served, headers) for headers in ways_in] == [False, False, False, True, True]
    assert ended_app.refresh().json()["error"] == "invalid_grant"
    assert not (served.home / "tokens" / "revoked").exists()
    assert not Client(served, "rotated").call("write_file", path="new.txt", content="").is_error
    browser.cookies = cookies
    assert browser.get(f"{served.url}/admin/").url.path == "/admin/login/"
    said = served.doctor()["restore"]["detail"]
    assert "Client revoked is revoked" in said and "Client rotated has a new token" in said


def test_a_revoke_in_the_admin_holds_though_the_server_is_killed(served):
    codex = Client(served.start(), "codex")
    served.run("backup", backup := served.folder / "backup")
    [note] = (served.folder / ".data-rights").iterdir()
    before = note.read_bytes()
    served.admin.press(served.admin.get("hermesbridge/client/1/change/"), "Revoke it")
    eventually(lambda: note.read_bytes() != before, "the note")
    served.kill()
    shutil.rmtree(served.home)
    served.run("client", "add", "of-a-new-install")
    shutil.rmtree(served.home)
    shutil.copytree(backup, served.home)
    assert not is_let_in(served.start(), codex.headers)


@pytest.fixture
def put_back(owner, shop):
    """Gives a function that takes a backup of this process's database, and gives one that restores it."""

    def back_up():
        connection.connection.backup(saved := sqlite3.connect(":memory:"))
        copies.mark_as_copy(saved)

        def restore():
            saved.backup(connection.connection)
            saved.close()
            database.prepare()
            return owner.doctor("restore")["restore"].detail

        return restore

    return back_up


def test_no_right_comes_back_that_was_taken_away(owner, shop, taxes, outcome, put_back):
    (docs := shop.parent / "docs").mkdir()
    for folder in (taxes, docs):
        owner.run("root", "add", folder)
    owner.run("client", "add", "x", "--allow", "workbench,identity", "--ask-in-client")
    owner.run("client", "set", "x", "--unconfined", "--hermes-tool", "memory", "--hermes-tool", "browser")
    owner.run("client", "add", "y", "--root", shop)
    for words in ("make", "curl"):
        owner.run("rule", "add", words, "--network")
    owner.run("config", "set", "molecule_secret", "the first secret")
    PeerGrant.objects.create(client=clients.named("x"), peer=Peer.objects.create(name="lin"))
    restore = put_back()
    PeerGrant.objects.all().delete()
    owner.run("client", "set", "x", "--allow", "workbench", "--no-ask-in-client", "--read-only", "--root", shop)
    owner.run("client", "set", "x", "--no-unconfined", "--hermes-tool", "memory")
    owner.run("client", "set", "y", "--all-roots")
    owner.run("root", "remove", docs)
    owner.run("root", "add", taxes, "--read-only")
    owner.run("root", "add", shop, "--no-commands")
    owner.run("rule", "remove", "curl")
    owner.run("config", "set", "molecule_secret", "the second secret")
    assert "Client y" not in restore()

    x = clients.named("x")
    assert (x.groups, x.ask_in_client, x.read_only) == (["workbench"], False, True)
    assert (x.delegation.unconfined, x.delegation.hermes_tools) == (False, "memory")
    for name in "xy":
        assert outcome(name, "read", paths=["notes.txt"]) == "ok"
        assert outcome(name, "read", paths=[taxes / "notes.txt"]) == "outside_roots"
    assert outcome("codex", "write_file", path="new.txt", content="") == "ok"
    assert outcome("codex", "write_file", path=taxes / "new.txt", content="") == "read_only"
    assert outcome("codex", "exec_command", cmd="true") == "command_not_allowed"
    assert not PeerGrant.objects.exists()
    assert not Root.objects.get(path=docs).enabled
    assert dict(Rule.objects.values_list("command", "ask")) == {"make": False, "curl": True}
    assert config.reveal("molecule_secret") != "the first secret"


def test_with_no_note_every_client_is_shut_out_until_it_is_let_in_again(owner, shop, outcome, put_back):
    owner.run("client", "set", "codex", "--read-only")
    token, restore = tokens.token_of(clients.named("codex")), put_back()
    shutil.rmtree(standing_rights.folder())
    assert "Client codex is revoked" in restore()
    owner.run("connect", "codex")
    assert clients.authenticate(token) is None
    assert outcome("codex", "read", paths=["notes.txt"]) == "ok"
    assert outcome("codex", "write_file", path="new.txt", content="") == "read_only"


def test_no_client_can_write_the_note(owner, shop, outcome):
    owner.run("root", "add", standing_rights.folder())
    [note] = standing_rights.folder().iterdir()
    assert outcome("codex", "write_file", path=note, content="[]") == "protected_path"


def test_a_note_that_cannot_be_written_holds_up_no_command(owner, shop):
    shutil.rmtree(standing_rights.folder())
    standing_rights.folder().write_text("", encoding="utf-8")
    owner.run("client", "revoke", "codex")
    assert not clients.unrevoked("codex")
