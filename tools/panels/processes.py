"""The commands that are running."""

from hermesbridge.dashboard.registry import Context, panel
from tools.commands import records


@panel(31, "tools/panels/commands.html")
def commands() -> Context:
    return {"processes": records.running()[::-1]}
