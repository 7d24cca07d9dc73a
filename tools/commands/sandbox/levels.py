"""Which sandbox this machine has."""

from enum import StrEnum

from tools.commands.sandbox import landlock


class Level(StrEnum):
    FULL = "full"
    LANDLOCK = "landlock"
    NONE = "none"


def best() -> Level:
    return Level.NONE if landlock.absence() else Level.LANDLOCK
