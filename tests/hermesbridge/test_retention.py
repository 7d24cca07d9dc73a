"""Deleting old records. Each app's own rules are tested with that app."""

from datetime import timedelta

from django.utils import timezone

from hermesbridge import retention
from hermesbridge.errors import BridgeError
from hermesbridge.models import AuditRecord
from tools.changes import store
from tools.models import Change, Process


def test_a_cleanup_that_fails_holds_up_no_other(owner, monkeypatch, caplog):
    def stuck(_folder):
        raise BridgeError("write_failed", "The store cannot be opened.")

    long_ago = timezone.now() - timedelta(days=31)
    Change.objects.create(at=long_ago, token="t", files=[], steps=[])
    Process.objects.create(ended_at=long_ago, sandboxed=True)
    for moment in (long_ago, timezone.now()):
        AuditRecord.objects.create(at=moment, duration_ms=1)
    monkeypatch.setattr(store, "opened", stuck)
    retention.apply()
    assert [model.objects.count() for model in (Change, Process, AuditRecord)] == [1, 0, 1]
    assert "cannot be opened" in caplog.text
