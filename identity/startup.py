"""Identity's background work."""

import asyncio
from contextlib import suppress

from hermesbridge import retention
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from identity import peers, reports, snapshot

ROUND_SECONDS = 2

retention.cleanups.add(reports.forget)


@supervisor.loops.add
async def keep_in_step_with_the_plugin() -> None:
    while True:
        await pools.storing(_exchange)
        await asyncio.sleep(ROUND_SECONDS)


def _exchange() -> None:
    """Fix a snapshot that was lost, damaged or missed by a crash, and read the plugin's notes."""
    if snapshot.link() and not snapshot.holds(peers.directory()):
        with suppress(BridgeError):  # The change logged it, and the admin and doctor show it.
            snapshot.publish()
    reports.collect()
