"""Further ports that the server opens for an app."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hermesbridge.background import supervisor
from hermesbridge.lib import network
from hermesbridge.lib.notifier import listening
from hermesbridge.web.guard import Application, Scope

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2


class Address(NamedTuple):
    host: str
    """An IP address."""
    port: int

    def __str__(self) -> str:
        return network.authority(self.host, self.port)


@dataclass(frozen=True)
class ExtraPort:
    name: str
    address: Callable[[], Address | None]
    """Where it should listen now, if anywhere. Asked on the event loop, whenever the configuration changes."""
    application: Application
    """All that it serves. The bounds on connections and bodies apply, but it must check its own callers."""
    screen: Callable[[Scope], None]
    """Raises a BridgeError for a request that `application` would refuse by its headers, before the body is read."""
    settings_page: str
    """The name of the admin's page on which its address is set."""


unbound: dict[ExtraPort, str] = {}
"""The ports that are wanted and cannot be had just now, each with the system's reason."""


class OpenPort(Protocol):
    async def close(self) -> None:
        """Stop listening, and end the connections that were kept alive."""


class PortKeeper:
    """Opens and closes one extra port as the settings say."""

    def __init__(self, extra: ExtraPort, open_port: Callable[[ExtraPort, Address], OpenPort]) -> None:
        self.retired = False
        """The server is leaving, so the port must not be opened again."""
        self._extra = extra
        self._open_port = open_port
        self._address: Address | None = None
        self._port: OpenPort | None = None

    async def follow_settings(self) -> None:
        with listening(supervisor.config_changed) as changes:
            while True:
                await changes.wait(RETRY_SECONDS)
                try:
                    await self.adjust()
                except Exception:
                    logger.exception("The %s listener could not follow its settings.", self._extra.name)

    async def adjust(self) -> None:
        """Listen where the settings say. A port that cannot be had is reported once, and tried again at each call."""
        name, wanted = self._extra.name, self._extra.address()
        moved, self._address = wanted != self._address, wanted
        if moved and self._port:
            port, self._port = self._port, None
            await port.close()
        if wanted is None or self._port or self.retired:
            unbound.pop(self._extra, None)
            return
        try:
            self._port = self._open_port(self._extra, wanted)
            unbound.pop(self._extra, None)
            logger.info("%s is listening at %s", name, wanted)
        except OSError as error:
            unbound[self._extra] = error.strerror or str(error)
            if moved:
                logger.warning("%s cannot listen at %s (%s), and keeps trying.", name, wanted, error.strerror)
