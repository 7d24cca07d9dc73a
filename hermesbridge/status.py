"""What is running and switched on, for the `status` command and its REST twin."""

from typing import Any

from hermesbridge import __version__, config
from hermesbridge.storage import data_folder


def summary() -> dict[str, Any]:
    server = data_folder.running_server()
    return {
        "ok": True,
        "version": __version__,
        "running": server is not None,
        "url": server.url if server else None,
        "port": server.port if server else None,
        "pid": server.pid if server else None,
        "switches": {key: value for key, value in config.show().items() if isinstance(value, bool)},
    }
