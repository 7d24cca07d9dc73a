"""The owner's own changes on the audit trail."""

import pytest
from django.db import transaction

from hermesbridge import config, owner_log
from hermesbridge.models import AuditRecord


def logged():
    """Give the records since the last look, the oldest first."""
    records = AuditRecord.objects.filter(client=AuditRecord.OWNER).order_by("id")
    said = [f"{each.subject}: {each.detail.removesuffix(' Done on the command line.')}" for each in records]
    records.delete()
    return said


def test_a_setting_is_recorded_with_both_values_and_only_if_it_changed(owner):
    for _ in range(2):
        owner.run("config", "set", "paused", "true")
    owner.run("config", "set", "retention_days", "7")
    owner.run("config", "remove", "oauth_metadata_hosts", "claude.ai")
    assert logged() == [
        "Bridge settings: Paused: off → on.",
        "Bridge settings: Retention days: 30 → 7.",
        "Bridge settings: OAuth metadata hosts: removed claude.ai.",
    ]


def test_grants_are_recorded_under_their_client(owner, tmp_path):
    (shop := tmp_path / "shop").mkdir()
    owner.run("root", "add", shop, "--read-only")
    owner.run("client", "add", "desk")
    assert logged() == [f"Root {shop}: It was added (read-only: on).", "Client desk: It was added."]
    for _ in range(2):
        owner.run("client", "set", "desk", "--root", shop, "--unconfined")
    [said] = logged()
    for change in ("Client desk: ", "All roots: on → off.", f"Listed root {shop} was added.", "Unconfined: off → on."):
        assert change in said
    owner.run("root", "remove", shop)
    assert {said.partition(":")[0] for said in logged()} == {"Client desk", f"Root {shop}"}


def test_no_secret_is_recorded(owner):
    owner.run("config", "set", "hermes_api_key", "hush-hush")
    owner.run("config", "set", "notify_command", "curl -H 'Authorization: Bearer hush-hush' http://127.0.0.1/")
    owner.run("rule", "add", "deploy --token hush-hush")
    said = logged()
    assert (len(said), said[0]) == (3, "Bridge settings: Hermes API key was set.")
    assert "hush" not in str(said)


def test_an_edit_that_is_taken_back_is_not_recorded(owner):
    with owner_log.recording("here"), pytest.raises(KeyError), transaction.atomic():
        config.change({"paused": True})
        raise KeyError
    assert logged() == []
