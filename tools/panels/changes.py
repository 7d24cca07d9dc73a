"""The latest changes."""

from hermesbridge.dashboard.registry import ROWS, Context, panel
from tools.models import Change


@panel(40, "tools/panels/changes.html")
def changes() -> Context:
    return {"changes": Change.objects.only("at", "client_name", "summary", "undone_at", "kept_bytes")[:ROWS]}
