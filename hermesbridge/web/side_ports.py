"""Opening, moving and closing a side listener's port while the server runs. Only `server` may import this."""

import asyncio
import logging
from typing import Any

from daphne import http_protocol
from twisted.internet.defer import maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.protocols.policies import WrappingFactory

from hermesbridge.background import supervisor
from hermesbridge.lib.notifier import listening
from hermesbridge.web.listeners import Address, SideListener

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2


class SidePort(http_protocol.HTTPFactory):  # type: ignore[misc]
    def __init__(self, server: Any, reactor: Any, listener: SideListener) -> None:
        super().__init__(server)
        self.listener = listener
        self._reactor = reactor
        self._address: Address | None = None
        self._port: Any = None
        self._retired = False
        self._tracker: Any = WrappingFactory(self)  # type: ignore[no-untyped-call]

    async def follow_settings(self) -> None:
        with listening(supervisor.config_changed) as changes:
            while True:
                await changes.wait(RETRY_SECONDS)
                try:
                    await self.adjust()
                except Exception:
                    logger.exception("The %s listener could not follow its settings.", self.listener.name)

    async def adjust(self) -> None:
        """A port that cannot be had is reported once, and tried again at each call."""
        wanted = self.listener.address()
        moved, self._address = wanted != self._address, wanted
        if moved:
            await self._close()
        if wanted is None or self._port or self._retired:
            return
        try:
            self._port = self._reactor.listenTCP(wanted.port, self._tracker, backlog=1024, interface=wanted.host)
            logger.info("%s is listening at %s", self.listener.name, wanted)
        except CannotListenError as error:
            if moved:
                cause = getattr(error.socketError, "strerror", error.socketError)
                logger.warning("%s cannot listen at %s (%s), and keeps trying.", self.listener.name, wanted, cause)

    def retire(self) -> None:
        """The server is leaving."""
        self._retired = True
        self._stop_listening()

    def _stop_listening(self) -> Any:
        port, self._port = self._port, None
        return port and port.stopListening()

    async def _close(self) -> None:
        await maybeDeferred(self._stop_listening).asFuture(asyncio.get_running_loop())
        # A kept-alive connection would go on being served at an address that the owner has closed.
        for connection in list(self._tracker.protocols):
            connection.loseConnection()
