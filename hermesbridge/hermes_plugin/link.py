"""Reaching the bridge, by what `connect hermes` left for the plugin."""

import http.client
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from . import shared_folder

TIMEOUT_SECONDS = 25

_DOWN = "The bridge is not running, so nothing changed. `hermes chatbridge serve` starts it."
_SHUT_OUT = "The bridge no longer accepts this plugin's token, so nothing changed. Run its `connect hermes` again."


class Refused(Exception):
    """Its text is the answer for the user."""


def read() -> dict[str, Any]:
    file = shared_folder.path(shared_folder.LINK)
    try:
        link = json.loads(file.read_bytes())
        return {key: link[key] for key in ("client", "home", "command")}
    except (OSError, ValueError, KeyError, TypeError):
        raise Refused(f"{file} is missing or broken. Run the bridge's `connect hermes` again.") from None


def change(method: str, route: str, body: dict[str, Any] | None = None) -> None:
    number, token = port(), _token()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection("127.0.0.1", number, timeout=TIMEOUT_SECONDS)) as connection:
        try:
            connection.connect()
        except OSError:
            raise Refused(_DOWN) from None
        try:
            connection.request(method, f"/api/v1/identity/{route}", json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer = json.loads(response.read(1 << 20))
            problem = None if answer["ok"] else answer["error"]["message"]
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            raise Refused("The bridge gave no usable answer. /identity list shows whether anything changed.") from None
    if problem:
        raise Refused(_SHUT_OUT if response.status == 401 else problem)


def port() -> int:
    """Read from the bridge's data folder each time, so a new port or token needs no new `connect`."""
    home = read()["home"]
    try:
        return int(json.loads(Path(home, "server.json").read_bytes())["port"])
    except (OSError, ValueError, KeyError, TypeError):
        raise Refused(_DOWN) from None


def _token() -> str:
    link = read()
    try:
        return Path(link["home"], "tokens", link["client"]).read_text(encoding="ascii").strip()
    except (OSError, ValueError):
        raise Refused(_SHUT_OUT) from None
