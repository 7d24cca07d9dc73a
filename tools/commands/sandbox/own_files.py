"""Telling a command's own files from secrets that the owner makes while it runs.

Nothing says who wrote a file. But one that holds only what the client typed, or could read, is no secret from it.
"""

import os
import re
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import suppress

from hermesbridge.storage import data_folder
from tools.access import clients_own, secret_content, stand_in_text
from tools.changes import store
from tools.fs import credential_names
from tools.fs.paths import fold

MAX_KNOWN_CHARACTERS = 2_000_000

_QUOTING = re.compile(r"\\[nrt]|[\s\"'\\]")


class OwnFiles:
    def __init__(self, line: str) -> None:
        self._line, self._known, self._lock = line, "", threading.Lock()
        self.learn([line, stand_in_text.FOLDER])

    def learn(self, texts: Iterable[str]) -> None:
        """Note what the client has typed, or can read."""
        with self._lock:
            self._known = (self._known + "".join(map(_bare, texts)))[:MAX_KNOWN_CHARACTERS]

    def claim_whole(self, real: str) -> bool:
        """Note a file with a protected name as the client's own, if it is."""
        data = secret_content.read(real)
        if not secret_content.is_all_of(real, data):
            return False
        text, known = data.decode(errors="replace"), self._known + _bare(_templates_beside(real))
        if not all(_bare(piece) in known for piece in re.split(r"[=\n]", text)) and not self._is_a_copy(real, data):
            return False
        clients_own.add(real, [clients_own.digest(data)])
        self.learn([text])
        return True

    def claim_secrets(self, real: str, secrets: frozenset[str]) -> bool:
        """Note the keys and tokens in a file as the client's own, if they all are."""
        if not all(_bare(secret) in self._known for secret in secrets):
            return False
        clients_own.add(real, secrets)
        return True

    def _is_a_copy(self, real: str, data: bytes) -> bool:
        """Tell whether the line names it, and undo has its content from a file that is not protected."""
        if os.path.basename(real) in self._line:
            with suppress(OSError, sqlite3.Error), store.opened(data_folder.folder()) as opened:
                return opened.has(clients_own.digest(data))
        return False


def _bare(text: str) -> str:
    return _QUOTING.sub("", text)


def _templates_beside(real: str) -> str:
    """Give the text of files such as `.env.example`, apart from any that holds a token."""
    folder, texts = os.path.dirname(real), []
    with suppress(OSError):
        for name in os.listdir(folder):
            if credential_names.is_template(fold(name)) and not secret_content.in_file(os.path.join(folder, name)):
                texts.append(secret_content.decoded(secret_content.read(os.path.join(folder, name))))
    return "".join(texts)
