"""The commands that Hermes asks about."""

from a2a.ledger import queries
from a2a.serializers import approval_json
from hermesbridge.dashboard.registry import Context, Width, panel


@panel(20, "a2a/panels/approvals.html", Width.FULL)
def approvals() -> Context:
    waiting = queries.awaiting_approval().order_by("id")
    rows = [(task, approval_json(task)) for task in waiting]
    return {"rows": rows} if rows else None
