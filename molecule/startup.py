"""What the server runs and serves for Molecule."""

from hermesbridge import hooks
from hermesbridge.storage.clock import Deadline
from molecule import inbox, listener, outbox, panels
from molecule.models import Delivery


def register() -> None:
    hooks.loops += [outbox.deliver]
    hooks.cleanups += [inbox.forget_answered_messages]
    hooks.deadlines += [Deadline(Delivery, "next_attempt_at", outbox.RECOVERY_GRACE, {"status": "waiting"})]
    hooks.extra_ports += [listener.PORT]
    hooks.panels += [panels.nameless_senders]
    hooks.needs += [panels.failed_replies]
    hooks.needs_hermes += [panels.is_serving]
