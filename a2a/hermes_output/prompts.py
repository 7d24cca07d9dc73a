"""How a prompt, and a correction to it, look in Hermes's transcript."""

AFTER_UNFINISHED = "[The request before this one was cancelled or cut off. It is not to be resumed.]\n\n"
CORRECTION_MARK = "[OUT-OF-BAND USER MESSAGE"
"""Hermes puts this before a correction."""

_PICTURE = "\n[screenshot]"


def as_submitted(stored: str) -> str:
    """Take off what was added to a prompt on its way: the bridge's notice, and Hermes's stand-ins for pictures."""
    while stored.endswith(_PICTURE):
        stored = stored.removesuffix(_PICTURE)
    return stored.removeprefix(AFTER_UNFINISHED)
