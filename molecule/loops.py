"""Molecule's background work."""

from hermesbridge import retention, runtime, threads
from molecule import courier, inbox

runtime.loops.add(courier.deliver)
runtime.startup_steps.add(inbox.cancel_if_switched_off)
retention.cleanups.add(inbox.forget_answered_messages)


@runtime.after_each_change
async def obey_the_switch() -> None:
    await threads.database(inbox.cancel_if_switched_off)
