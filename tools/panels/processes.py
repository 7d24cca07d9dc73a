"""The commands that are running."""

from hermesbridge.dashboard.registry import Context, panel
from tools.commands import sessions


@panel(31, "tools/panels/commands.html")
def commands() -> Context:
    return {"processes": sessions.running()[::-1]}
