"""What differs between chat platforms: how to know a direct message, and how to send text that stays text.

Hermes's own `send` reads markup, so `rm *.py *.md` would lose its stars, and `hermes send` uploads a named file.
"""

from importlib import import_module
from typing import Any

from .chat_terms import Part, units


def is_direct(platform: str, event: Any) -> bool:
    source = event.source
    if source.chat_type != "dm" or not source.user_id or event.internal or getattr(source, "is_bot", False):
        return False
    if platform == "telegram":
        message = event.raw_message
        is_second_hand = message is None or message.forward_origin or message.edit_date or message.via_bot
        return str(source.chat_id) == str(source.user_id) and not is_second_hand
    if platform == "slack":  # Hermes calls a chat of several people `dm` too.
        return str(source.chat_id).startswith("D")
    return True


async def send(adapter: Any, platform: str, chat_id: str, parts: list[Part]) -> None:
    """Send one message, or raise."""
    senders = {"telegram": _send_to_telegram, "discord": _send_to_discord, "slack": _send_to_slack}
    await senders[platform](adapter, chat_id, parts)


async def _send_to_telegram(adapter: Any, chat_id: str, parts: list[Part]) -> None:
    """Telegram finds no link or command inside a `pre`."""
    telegram = import_module("telegram")
    text, entities = "", []
    for part in parts:
        if part.is_quoted:
            entities.append(telegram.MessageEntity("pre", units(text), units(part.text)))
        text += f"{part.text}\n"
    no_preview = telegram.LinkPreviewOptions(is_disabled=True)
    await adapter._bot.send_message(chat_id, text, parse_mode=None, entities=entities, link_preview_options=no_preview)


async def _send_to_discord(adapter: Any, chat_id: str, parts: list[Part]) -> None:
    """The bridge has escaped each backtick."""
    text = "\n".join(f"```\n{part.text}\n```" if part.is_quoted else part.text for part in parts)
    result = await adapter.send(chat_id, text, metadata={"notify": True})
    if not result.success:
        raise OSError(result.error)


async def _send_to_slack(adapter: Any, chat_id: str, parts: list[Part]) -> None:
    """Slack finds links even inside a fence, but not in rich text. Its app keeps a command with a slash to itself."""
    elements = []
    for part in parts:
        kind = "rich_text_preformatted" if part.is_quoted else "rich_text_section"
        text = part.text if part.is_quoted else part.text.replace(" /", " ")
        elements.append({"type": kind, "elements": [{"type": "text", "text": text}]})
    blocks = [{"type": "rich_text", "elements": elements}]
    quiet = {"unfurl_links": False, "unfurl_media": False}
    await adapter._get_client(chat_id).chat_postMessage(channel=chat_id, text="Hermes Bridge", blocks=blocks, **quiet)
