"""The texts that Hermes's A2A plugin puts where a reply would be. Only they tell causes apart. No Django here."""

import re

UNKNOWN = {
    "[client disconnected]": "a2a_transport_ambiguous",
    "[agent did not reply in time]": "a2a_timeout",
    "[task orphaned — no reply produced]": "a2a_timeout",
}
"""The plugin calls these FAILED, but only it gave up: the agent works on. Each has its error code."""

FAILED = (
    "[agent shutting down]",
    "[agent processing failed]",
    "[profile did not reply in time]",
    "Agent gateway not ready",
    "Dispatch failed:",
    "Profile dispatch failed:",
)
TURN_CAP = "Anti-loop protection"


def could_be_one(text: str) -> bool:
    """Empty, as after a cancel, or shaped like a placeholder, since a later Hermes may have more of them."""
    return not text or re.fullmatch(r"\[[a-z]+ [^\]\n]*\]", text) is not None
