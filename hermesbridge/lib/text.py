"""Text from outside: reading it, and making it safe to store and to send."""

import hashlib
import re

SWITCH_WORDS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and odd file names produce and UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def clip(text: str, limit: int) -> str:
    """Cut a label or a message to at most `limit` encodable characters. Never for input that is then used."""
    return encodable(text if len(text) <= limit else text[: limit - 1] + "…")


def digest(text: str) -> str:
    """Hash the trimmed text, which is how Hermes's transcripts keep a prompt."""
    return hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()
