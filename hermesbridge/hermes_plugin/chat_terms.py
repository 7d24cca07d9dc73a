"""What the bridge and the plugin agree on about paired chats."""

from dataclasses import dataclass
from typing import NamedTuple

ROUTE = "/hermes/chat"
KEY_FILE = "chat_key"
FETCH_SECONDS = 15

MAX_LENGTHS = {"telegram": 4000, "discord": 1900, "slack": 2900}
"""The platforms that can be paired, with what one message holds. E-mail and SMS do not prove who is writing."""


class Part(NamedTuple):
    """A paragraph of a message. A quoted one must be shown letter for letter."""

    text: str
    is_quoted: bool


@dataclass(frozen=True)
class Sender:
    profile: str
    platform: str
    chat_id: str
    user_id: str
    name: str
    is_direct: bool
    """A person has just written it, alone with the bot."""


def units(text: str) -> int:
    """Measure text as Telegram does, in UTF-16."""
    return len(text.encode("utf-16-le")) // 2


def length(parts: list[Part]) -> int:
    return sum(units(part.text) + 1 for part in parts)
