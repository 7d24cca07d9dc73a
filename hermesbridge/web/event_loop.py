"""Twisted's reactor, on the quickest event loop that this system has. Importing this installs it."""

from contextlib import suppress
from typing import Any

from twisted.internet import asyncioreactor

with suppress(ImportError):  # There is none for Windows.
    import uvloop

    asyncioreactor.install(uvloop.new_event_loop())  # type: ignore[no-untyped-call]

# Daphne keeps a reactor that it finds, and otherwise installs its own. It must come before the reactor's import.
import daphne.server  # noqa: F401
from twisted.internet import reactor as _reactor

reactor: Any = _reactor
