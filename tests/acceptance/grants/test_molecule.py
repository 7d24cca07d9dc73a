"""Molecule, turned on with no other choice made. There is no Hermes, so its messages wait."""

from contextlib import closing

import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError
from tests.support.admin_in_process import LocalAdmin
from tests.support.bridge import refusal
from tests.support.molecule import Runtime
from tests.support.processes import eventually, free_port

SETTINGS = "molecule/moleculesettings/1/change/"
OFFER = "cannot be told apart"


@pytest.fixture
def runtime(served):
    """It has no secret yet."""
    served.run("config", "set", "molecule_port", port := free_port())
    served.run("config", "set", "molecule_profile", "default")
    assert "config reveal molecule_secret" in served.run("config", "set", "molecule_enabled", "true").stdout
    served.start()
    with closing(Runtime(port).listen()) as runtime:
        eventually(runtime.is_healthy, "the listener")
        yield runtime


def conversations(bridge):
    return bridge.sql("SELECT count(DISTINCT conversation_id), count(DISTINCT sender_id) FROM a2a_task")[0]


def test_a_message_needs_the_secret_until_the_owner_opens_the_port(served, runtime):
    assert refusal(runtime.post()) == (401, "unauthorized")
    eventually(lambda: served.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE outcome = 'unauthorized'"))
    assert "was refused for its secret" in served.admin.get(SETTINGS)
    runtime.secret = served.run("config", "reveal", "molecule_secret").stdout.strip()
    runtime.send()
    assert "any user of this machine, with no secret" in served.run("config", "set", "molecule_secret", "").stdout
    runtime.secret = ""
    runtime.send()


def test_nameless_senders_share_a_conversation_only_once_the_owner_chooses_that(served, runtime):
    runtime.secret = served.run("config", "reveal", "molecule_secret").stdout.strip()
    runtime.send(peer_name="Ada")
    assert OFFER not in served.admin.get("")
    runtime.send()
    runtime.send()
    assert conversations(served) == (3, 3)
    assert OFFER not in served.admin.press(served.admin.panel("nameless_senders"), "Share one conversation")
    runtime.send()
    runtime.send()
    assert conversations(served) == (4, 4)


def test_an_owner_who_keeps_senders_apart_is_not_asked_again(served, runtime):
    runtime.secret = served.run("config", "reveal", "molecule_secret").stdout.strip()
    runtime.send()
    served.admin.press(served.admin.panel("nameless_senders"), "Keep them apart")
    runtime.send()
    assert OFFER not in served.admin.get("")
    assert conversations(served) == (2, 2)


def test_a_nameless_message_that_the_stock_runtime_has_given_up_on_is_cancelled(served, runtime):
    runtime.secret = served.run("config", "reveal", "molecule_secret").stdout.strip()
    nameless = runtime.send()
    served.run("config", "set", "paused", "true")  # So that waiting for Hermes cannot end it first.
    served.sql("UPDATE a2a_task SET created_at = datetime('now', '-11 minutes')")
    served.run("config", "set", "retention_days", "31")  # Any change has the ledger look again.
    assert runtime.reply_to(nameless)["metadata"]["state"] == "canceled"


def test_turning_it_on_in_the_admin_makes_a_secret_which_only_its_own_page_shows(owner, shop, client):
    admin = LocalAdmin(client)
    page = admin.save(SETTINGS, molecule_profile="default", molecule_enabled=True, molecule_secret="-")
    secret = config.reveal("molecule_secret")
    assert "A secret was made" in page
    assert len(secret) >= 32 and secret not in page + admin.get(SETTINGS) + owner.run("config", "show")
    assert secret in admin.send("molecule/moleculesettings/secret/", {}).text
    assert "with no secret" in " ".join(admin.opens(SETTINGS, molecule_secret="-"))
    assert config.reveal("molecule_secret") == secret


def test_the_owners_own_secret_stays_and_the_open_mode_ends_with_turning_it_off(owner, shop):
    config.change({"molecule_profile": "default", "molecule_secret": "the owner's own secret"})
    config.change({"molecule_enabled": True})
    assert config.reveal("molecule_secret") == "the owner's own secret"
    for key, value in (("molecule_secret", ""), ("molecule_enabled", True), ("molecule_port", 8700)):
        config.change({key: value})
        with pytest.raises(BridgeError, match="is empty"):
            config.reveal("molecule_secret")
    config.change({"molecule_enabled": False})
    config.change({"molecule_enabled": True})
    assert config.reveal("molecule_secret")
