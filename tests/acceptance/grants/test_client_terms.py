"""Changing a client, and letting a revoked one in again."""

import pytest
from django.core.management import CommandError

from a2a.models import DelegationGrant
from hermesbridge import reach
from hermesbridge.auth import clients, tokens
from hermesbridge.errors import BridgeError
from tools.access.paths import PathAccess


def default_root(name):
    return PathAccess(clients.as_caller(clients.named(name))).default_path


def test_a_client_that_is_let_in_again_keeps_its_limits(owner, shop, taxes, outcome):
    owner.run("root", "add", taxes)
    owner.run("client", "add", "x", "--read-only", "--root", shop, "--rate-limit", "50")
    before = reach.describe(clients.named("x"))
    owner.run("client", "revoke", "x")
    owner.run("client", "add", "x")
    assert reach.describe(clients.named("x")) == before
    assert clients.named("x").rate_limit == 50
    assert outcome("x", "read", paths=["notes.txt"]) == "ok"
    assert outcome("x", "read", paths=[taxes / "notes.txt"]) == "outside_roots"
    assert outcome("x", "write_file", path="new.txt", content="") == "read_only"
    assert outcome("x", "exec_command", cmd="true") == "read_only"


def test_a_client_that_is_let_in_again_has_only_the_extra_rights_that_are_named(owner, shop):
    owner.run("client", "add", "x", "--allow", "delegate", "--remote", "--may-approve", "--ask-in-client")
    DelegationGrant.objects.update(profiles="writer")
    owner.run("client", "revoke", "x")
    owner.run("client", "add", "x", "--ask-in-client")
    client = clients.named("x")
    assert (client.groups, client.remote, client.ask_in_client) == (["delegate"], False, True)
    assert (client.delegation.profiles, client.delegation.may_approve) == ("writer", False)


def test_set_changes_only_what_is_named(owner, shop, taxes, outcome):
    owner.run("root", "add", taxes)
    owner.run("client", "add", "x", "--allow", "workbench,delegate", "--read-only", "--root", taxes, "--may-approve")
    token = tokens.token_of(clients.named("x"))
    assert "This opens more" in owner.run("client", "set", "x", "--no-read-only")
    client = clients.named("x")
    assert (client.groups, client.delegation.may_approve) == (["workbench", "delegate"], True)
    assert tokens.token_of(client) == token
    assert outcome("x", "write_file", path="new.txt", content="") == "ok"
    assert outcome("x", "read", paths=[shop / "notes.txt"]) == "outside_roots"

    owner.run("client", "set", "x", "--all-roots", "--no-may-approve")
    assert outcome("x", "read", paths=[shop / "notes.txt"]) == "ok"
    assert default_root("x") == str(taxes)
    assert not clients.named("x").delegation.may_approve

    owner.run("client", "set", "x", "--root", shop)
    assert default_root("x") == str(shop)
    assert outcome("x", "read", paths=[taxes / "notes.txt"]) == "outside_roots"


def test_set_lets_no_revoked_client_in(owner, shop):
    owner.run("client", "revoke", "codex")
    assert "revoked" in owner.run("client", "set", "codex", "--read-only")
    assert not clients.unrevoked("codex")


def test_a_mistake_in_set_changes_nothing(owner, shop, taxes):
    for mistake, words in (
        (("codex",), "Nothing to change"),
        (("nobody", "--remote"), "no client"),
        (("codex", "--remote", "--root", taxes), "not a root"),
        (("codex", "--remote", "--allow", "all"), "unknown group"),
        (("codex", "--remote", "--root", shop, "--all-roots"), "not allowed with"),
    ):
        with pytest.raises((BridgeError, CommandError), match=words):
            owner.run("client", "set", *mistake)
    assert not clients.named("codex").remote
