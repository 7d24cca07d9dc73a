"""Turning the parts of an A2A message into a prompt and attachments."""

import base64
import mimetypes
import re
from collections.abc import Callable

from a2a.ledger import attachments
from a2a.ledger.attachments import Attachment
from a2a.ledger.submit import MAX_MESSAGE_CHARACTERS
from a2a.protocol import wire
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools import downloads

INPUT_MODES = ["text/plain", "application/json", "image/png", "image/jpeg", "application/pdf", "*/*"]
"""A file may be of any type. The commonest are named for clients that know no wildcard."""
OUTPUT_MODE = "text/plain"
ONLY_FILES = "The message has no text, only the files below."


def prompt_of(parts: list[wire.Part]) -> str:
    for part in parts:
        if sum(content is not None for content in (part.text, part.data, part.raw, part.url)) != 1:
            raise BridgeError(
                "invalid_params", "Each part needs exactly one of `text`, `data`, `raw` and `url`.", "Give it one."
            )
        kind = _plain(part.media_type)
        if not _is_file(part) and not _is_textual(kind):
            raise BridgeError(
                "content_type_not_supported",
                f"A text or data part cannot be {clip(kind, 100)}.",
                "Send a file as `raw` or `url`.",
            )
    prompt = wire.text_of(parts)
    if len(prompt) > MAX_MESSAGE_CHARACTERS:
        raise BridgeError(
            "message_too_large", f"The message is over {MAX_MESSAGE_CHARACTERS} characters.", "Shorten it."
        )
    if not prompt.strip() and not any(map(_is_file, parts)):
        raise BridgeError("invalid_message", "The message is empty.", "Give it some text.")
    return prompt if prompt.strip() else ONLY_FILES


async def files_of(parts: list[wire.Part], still_allowed: Callable[[], None]) -> list[Attachment]:
    """Decode or fetch the file parts. Nothing of a sender's name for a file but a plain extension gets into a path."""
    files = list(filter(_is_file, parts))
    attachments.require_fit(len(files), 0)
    found: list[Attachment] = []
    for number, part in enumerate(files, 1):
        data = _decoded(part.raw or "") if part.url is None else await downloads.fetch(part.url, still_allowed)
        label = re.split(r"[/\\]", part.filename)[-1]
        own = re.search(r"\.[A-Za-z0-9]{1,10}\Z", label)
        extension = own[0] if own else mimetypes.guess_extension(_plain(part.media_type))
        name = f"attachment-{number}{extension or ''}"
        found.append(Attachment(name, clip(label, 200) or name, data))
        attachments.require_fit(number, sum(len(file.data) for file in found))
    return found


def require_text_is_accepted(modes: list[str]) -> None:
    if modes and not {OUTPUT_MODE, "text/*", "*/*", "text"} & set(map(_plain, modes)):
        raise BridgeError(
            "content_type_not_supported",
            f"Hermes answers only in {OUTPUT_MODE}.",
            "Add that to acceptedOutputModes, or leave them out.",
        )


def _is_file(part: wire.Part) -> bool:
    return part.raw is not None or part.url is not None


def _is_textual(kind: str) -> bool:
    if not kind:
        return True
    return kind.startswith("text/") or kind.endswith(("/json", "+json"))


def _plain(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _decoded(raw: str) -> bytes:
    """ProtoJSON takes either alphabet, with or without padding. Tools that write base64 also break it into lines."""
    bare = "".join(raw.split()).rstrip("=")
    try:
        return base64.b64decode(bare.replace("-", "+").replace("_", "/") + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise BridgeError("invalid_params", "A part's `raw` is not base64.", "Encode the file's bytes so.") from None
