"""Further ports that the server opens for an app, which adds them from its `listener` module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hermesbridge.lib import network
from hermesbridge.registry import Registry
from hermesbridge.web.guard import Application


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
    """All that it serves. The body cap applies, but the guard does not: it must check its own callers."""


extra_ports: Registry[ExtraPort] = Registry("listener")
