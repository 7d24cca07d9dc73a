"""Reaching the bridge, by what `connect hermes` left for the plugin."""

import http.client
import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from . import shared

TIMEOUT_SECONDS = 25


class Refused(Exception):
    """Its text is the answer for the user."""


def read() -> dict[str, Any]:
    file = shared.path(shared.LINK)
    try:
        link = json.loads(file.read_bytes())
        return {key: link[key] for key in ("token", "port", "home", "command")}
    except (OSError, ValueError, KeyError, TypeError):
        raise Refused(f"{file} is missing or broken. Run the bridge's `connect hermes` again.") from None


def change(method: str, route: str, body: dict[str, Any] | None = None) -> None:
    link = read()
    headers = {"Authorization": f"Bearer {link['token']}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection("127.0.0.1", _port(link), timeout=TIMEOUT_SECONDS)) as connection:
        try:
            connection.connect()
        except OSError:
            raise Refused(
                "The bridge is not running, so nothing changed. `hermes chatbridge serve` starts it."
            ) from None
        try:
            connection.request(method, f"/api/v1/identity/{route}", json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer = json.loads(response.read(1 << 20))
            problem = None if answer["ok"] else answer["error"]["message"]
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            raise Refused(
                "The bridge gave no usable answer. `/identity list` shows whether it made the change."
            ) from None
    if response.status == 401:
        raise Refused("The bridge no longer accepts this plugin's token. Run its `connect hermes` again.")
    if problem:
        raise Refused(problem)


def _port(link: dict[str, Any]) -> int:
    """A running server's own record beats the setting, but a Hermes in a container cannot read it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads((Path(link["home"]) / "server.json").read_bytes())["port"])
    return int(link["port"])
