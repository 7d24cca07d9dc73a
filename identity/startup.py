"""What the server runs and serves for identity."""

import asyncio
from contextlib import suppress

from hermesbridge import hooks
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from identity import api, peers, reports, snapshot
from identity.admin.directory import PeerGrantInline

ROUND_SECONDS = 2


def register() -> None:
    hooks.loops += [_keep_in_step_with_the_plugin]
    hooks.cleanups += [reports.forget]
    hooks.rest_routers += [("identity/", api.router)]
    hooks.client_inlines += [PeerGrantInline]


async def _keep_in_step_with_the_plugin() -> None:
    while True:
        await pools.storing(_exchange)
        await asyncio.sleep(ROUND_SECONDS)


def _exchange() -> None:
    """Fix a snapshot that was lost, damaged or missed by a crash, and read the plugin's notes."""
    if snapshot.link() and not snapshot.holds(peers.directory()):
        with suppress(BridgeError):  # The change logged it, and the admin and doctor show it.
            snapshot.publish()
    reports.collect()
