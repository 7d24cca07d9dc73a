"""Twisted's reactor, on the quickest event loop that this system has. Importing this installs it."""

import sys
from typing import Any

from twisted.internet import asyncioreactor

if sys.platform != "win32":
    import uvloop

    asyncioreactor.install(uvloop.new_event_loop())  # type: ignore[no-untyped-call]

# Daphne keeps a reactor that it finds, and otherwise installs its own. It must come before the reactor's import.
import daphne.server  # noqa: F401
from twisted.internet import reactor as _reactor

reactor: Any = _reactor
