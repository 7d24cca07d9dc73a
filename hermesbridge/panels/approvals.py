"""The dashboard's list of what waits for the owner."""

from hermesbridge.approvals import queue
from hermesbridge.dashboard import registry

registry.waiting.add(queue.count)
