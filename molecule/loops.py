"""Molecule's background work."""

from hermesbridge import retention
from hermesbridge.background import supervisor
from molecule import inbox, sender

supervisor.loops.add(sender.deliver)
retention.cleanups.add(inbox.forget_answered_messages)
