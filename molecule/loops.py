"""Molecule's background work."""

from hermesbridge import retention
from hermesbridge.background import pools, supervisor
from molecule import inbox, sender

supervisor.loops.add(sender.deliver)
supervisor.startup_steps.add(inbox.cancel_if_switched_off)
retention.cleanups.add(inbox.forget_answered_messages)


@supervisor.after_each_change
async def obey_the_switch() -> None:
    await pools.database(inbox.cancel_if_switched_off)
