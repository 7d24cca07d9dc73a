"""The texts that Hermes's A2A plugin puts where a reply would be. Only they tell causes apart."""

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

# The gateway's own words for a turn that failed. From 0.21 they end in one of two notices.
_FAILURE_NOTICE = re.compile(
    r"\A(⚠️ (Provider authentication failed|The model (provider|server) |Session (storage was|too large)"
    r"|Processing (stopped:|completed but no)|Your message was interrupted before)"
    r"|⏱️ The model provider is rate-limiting|The request failed: .*\nTry again or use /reset"
    r"|Sorry, I encountered an unexpected error\.|⏳ Gateway is \w+( down)? and is not accepting)"
    r"|(\A|\n\n)(Your request was not processed\. Send it again|This turn did not complete\. Some actions)[^\n]*\Z",
    re.DOTALL,
)


def is_failure_notice(text: str) -> bool:
    """Tell whether a reply only reports a failure. The plugin calls these COMPLETED."""
    return _FAILURE_NOTICE.search(text.strip()) is not None


def could_be_one(text: str) -> bool:
    """Tell whether a reply may be a notice: empty, as after a cancel, or shaped like a placeholder, since a later
    Hermes may have more of them.
    """
    return not text or re.fullmatch(r"\[[a-z]+ [^\]\n]*\]", text) is not None
