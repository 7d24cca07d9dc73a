"""The kill switch and the pause."""

from hermesbridge.dashboard.registry import Context, Width, panel
from hermesbridge.models import bridge_settings


@panel(11, "dashboard/kill_switch.html", Width.THIRD)
def kill_switch() -> Context:
    return {"on": bridge_settings().read_only}


@panel(12, "dashboard/paused.html", Width.THIRD)
def paused() -> Context:
    return {"on": bridge_settings().paused}
