"""Which paths the server answers, and who may reach each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RoutePolicy:
    """A path, or with a final slash everything under it, and who may enter."""

    path: str
    through_tunnel: bool = False
    needs_token: bool = False
    token_in_path: bool = False
    application: Any = None
    """An ASGI application that serves it in place of Django."""
    view: Callable[..., Any] | None = None
    """A Django view that serves it, where the core's URLs do not."""
    is_served: Callable[[], bool] = lambda: True
    """While this gives False, the path is answered like any unknown one. It is called on the event loop."""

    def holds(self, path: str) -> bool:
        return path.rstrip("/") == self.path.rstrip("/") or (self.path.endswith("/") and path.startswith(self.path))
