"""The latest changes."""

from hermesbridge.dashboard.registry import ROWS, Context, panel
from tools.changes import snapshots
from tools.models import Change


@panel(40, "tools/panels/changes.html")
def changes() -> Context:
    return {"changes": Change.objects.defer("diff", "files", "steps", "note")[:ROWS], "gaps": snapshots.gaps()}
