"""The folder that the bridge and the plugin share, in the Hermes home so that a Hermes in a container sees it."""

import json
import os
from functools import lru_cache
from pathlib import Path

from . import log
from .resolver import Directory

FOLDER = "hermesbridge"
SNAPSHOT = "identity.json"
LINK = "link.json"
REPORTS = "reports"


def root_home() -> Path:
    """Give the home that holds every profile, found from where this copy of the plugin lies."""
    profile = Path(os.path.abspath(__file__)).parents[2]
    return profile.parent.parent if profile.parent.name == "profiles" else profile


def path(name: str) -> Path:
    return root_home() / FOLDER / name


def snapshot_file() -> Path:
    return Path(os.path.expanduser(os.environ.get("HERMESBRIDGE_IDENTITY_FILE") or path(SNAPSHOT)))


def directory() -> Directory | None:
    """Give the snapshot as it is at this moment; None if it is missing or broken."""
    file = snapshot_file()
    try:
        found = parse(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        log.trouble(SNAPSHOT, f"the snapshot {file} cannot be used ({cause}), so Hermes names peers by itself.")
        return None
    log.fixed(SNAPSHOT)
    return found


@lru_cache(maxsize=1)
def parse(data: bytes) -> Directory:
    return Directory.from_json(json.loads(data))
