"""Each port bounds its connections with a cap, a deadline for each wait, and a share for each client."""

from collections import Counter
from collections.abc import Hashable
from enum import Enum
from time import monotonic
from typing import Protocol

from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors

MAX_UNFINISHED_BYTES = 16 * 1024 * 1024
"""One sender's bodies that are still arriving may hold this much together."""
KEPT_FOR_THE_OWNER = 16

TUNNEL = "tunnel"
"""Everyone who comes through the tunnel with no token counts as this one sender."""
MAX_FROM_TUNNEL = 32


class Wait(Enum):
    """What the server waits for on a connection, with the seconds that it allows. A full port closes in this order."""

    HANG_UP = 2
    HEADERS = 10
    BODY = 30
    NEXT_REQUEST = 60


class Connection(Protocol):
    def drop(self) -> None:
        """Close at once."""

    def refuse(self, error: BridgeError) -> None:
        """Answer the request that is arriving, and discard the rest of it."""


class Connections:
    """The open connections of one port. A request that has arrived whole has no deadline, and is never cut.

    A sender is a client's id, `TUNNEL`, or None for a request that needs no token, such as the admin's.
    """

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.open: dict[Connection, Wait | None] = {}
        self._deadlines: dict[Wait, dict[Connection, float]] = {wait: {} for wait in Wait}
        self._senders: dict[Connection, Hashable] = {}
        self._shares: Counter[Hashable] = Counter()
        self._bodies: dict[Connection, tuple[Hashable, int]] = {}

    @classmethod
    def of_main_port(cls) -> "Connections":
        return cls(descriptors.budget() * 3 // 8)

    @classmethod
    def of_extra_port(cls) -> "Connections":
        return cls(descriptors.budget() // 8)

    def add(self, connection: Connection) -> None:
        """Take a new connection. A full port closes one that it waits for, or else refuses this one."""
        while len(self.open) >= self.cap and (needless := self._least_needed()):
            self._close(needless)
        self.open[connection] = None
        self.wait_for(connection, Wait.HEADERS)
        if len(self.open) > self.cap:
            connection.refuse(_busy(f"The bridge is answering on all of its {self.cap} connections."))

    def remove(self, connection: Connection) -> None:
        self.release(connection)
        self.wait_for(connection, None)
        self.open.pop(connection, None)

    def wait_for(self, connection: Connection, wait: Wait | None) -> None:
        """Start the deadline of a wait, or with None end it."""
        if connection not in self.open:
            return
        if earlier := self.open[connection]:
            del self._deadlines[earlier][connection]
        self._bodies.pop(connection, None)
        self.open[connection] = wait
        if wait:
            self._deadlines[wait][connection] = monotonic() + wait.value

    def take(self, connection: Connection, sender: Hashable) -> None:
        """Count a request towards its sender's share. Nobody may hold more than is left for the others."""
        if sender is None or connection in self._senders or connection not in self.open:
            return
        held = self._shares[sender]
        left = self.cap - min(KEPT_FOR_THE_OWNER, self.cap // 2) - len(self._senders)
        if held >= (min(left, MAX_FROM_TUNNEL) if sender == TUNNEL else left):
            raise _busy(f"This sender has {held} requests open, which is all of its share of the connections.")
        self._senders[connection] = sender
        self._shares[sender] += 1

    def release(self, connection: Connection) -> None:
        if connection in self._senders:
            self._shares[self._senders.pop(connection)] -= 1

    def hold_body(self, connection: Connection, sender: Hashable, size: int) -> None:
        """Note how much of a body has come. Past the sender's bound, its oldest unfinished requests are refused."""
        self._bodies[connection] = sender, size
        bodies = {each: its_size for each, (its_sender, its_size) in self._bodies.items() if its_sender == sender}
        while sum(bodies.values()) > MAX_UNFINISHED_BYTES:
            del bodies[oldest := next(iter(bodies))]
            oldest.refuse(_busy("This sender's unfinished requests hold 16 MiB, which is the most."))

    def close_overdue(self) -> None:
        now = monotonic()
        for deadlines in self._deadlines.values():
            for connection in [each for each, deadline in deadlines.items() if deadline <= now]:
                self._close(connection)

    def _least_needed(self) -> Connection | None:
        """Choose the oldest that holds no client's request. A few without headers go last: they may be just unread."""
        order = list(Wait)
        if len(self._deadlines[Wait.HEADERS]) <= self.cap // 4:
            order.sort(key=lambda wait: wait is Wait.HEADERS)
        return next((each for wait in order for each in self._deadlines[wait] if each not in self._senders), None)

    def _close(self, connection: Connection) -> None:
        self.remove(connection)
        connection.drop()


def _busy(cause: str) -> BridgeError:
    remedy = "This request was not run. Close a stream or let a call end, and send it again."
    return BridgeError("too_many_connections", cause, remedy, retryable=True, status=429)
