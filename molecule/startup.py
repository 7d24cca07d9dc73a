"""Molecule's background work."""

from hermesbridge import retention
from hermesbridge.background import supervisor
from hermesbridge.storage import clock, copies
from molecule import inbox, outbox
from molecule.models import Delivery

supervisor.loops.add(outbox.deliver)
retention.cleanups.add(inbox.forget_answered_messages)
copies.disowning.add(outbox.hold_back)
clock.deadlines.add(clock.Deadline(Delivery, "next_attempt_at", outbox.RECOVERY_GRACE, {"status": "waiting"}))
