"""A run's input, with the attachments that are pictures given as pictures."""

import base64
from contextlib import suppress
from typing import Any

from a2a.ledger import attachments
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from tools import read

MAX_ENCODED_BYTES = features.MAX_REQUEST_BYTES // 2
"""A picture that would pass this is left to be opened by its path."""


def input_of(task: Task, text: str) -> str | list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    room = MAX_ENCODED_BYTES
    for path in attachments.paths_of(task):
        with suppress(BridgeError):
            picture = read.fit_picture(path.read_bytes(), path.name)
            url = f"data:{picture.mime_type};base64,{base64.b64encode(picture.data).decode()}"
            if len(url) <= room:
                room -= len(url)
                parts.append({"type": "image_url", "image_url": {"url": url}})
    return [{"role": "user", "content": [{"type": "text", "text": text}, *parts]}] if parts else text
