"""The dashboard's list of what waits for the owner."""

from hermesbridge.approvals import queue
from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import Context, Width, panel

registry.waiting.add(queue.count)


@panel(-1, "approvals/panel.html", Width.FULL)
def approvals() -> Context:
    # Each client, and each task in flight, can have only a few waiting, so all are listed.
    waiting = list(queue.waiting())
    return {"approvals": waiting} if waiting else None
