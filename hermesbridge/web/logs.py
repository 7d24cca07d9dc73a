"""The server's log: warnings on stderr, and more in `logs/server.log`. No token reaches either."""

import logging
import re
import warnings
from contextlib import suppress
from functools import cache
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler

from django.conf import settings

from hermesbridge import hooks
from hermesbridge.auth.tokens import TOKEN_PREFIX
from hermesbridge.lib import redaction, secret_shapes
from hermesbridge.lib.files import private_opener
from hermesbridge.storage import data_folder

_REQUEST = re.compile(r" asks to run: (.*)(?= \(http://)")


@cache
def _secrets() -> re.Pattern[str]:
    """Our own tokens anywhere, and an imported one or a sign-in code by its place in a path."""
    paths = "|".join(re.escape(policy.path) for policy in hooks.routes if policy.token_in_path)
    in_path = rf"(?<=/)[\w.~-]{{16,}}(?={paths}|/\.well-known)|(?<=/admin/enter/)[\w-]+"
    return re.compile(rf"{TOKEN_PREFIX}[\w-]{{20,}}|{in_path}")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _secrets().sub("[token]", secret_shapes.redact(super().format(record)))


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=private_opener)


def _erase_stored_secrets() -> None:
    """Take the secrets out of the requests that an earlier version logged whole."""
    for file in data_folder.folder("logs").iterdir():
        with suppress(OSError), open(file, "r+", encoding="utf-8", errors="surrogateescape", newline="") as log:
            text = log.read()
            if (kept := _REQUEST.sub(_without_secrets, text)) != text:
                log.seek(0)  # In place, since this process's own output may go to the file.
                log.write(kept)
                log.truncate()


def _without_secrets(request: re.Match[str]) -> str:
    line = request[1].replace("\\n", "\n")
    return " asks to run: " + redaction.command_line(line).replace("\n", "\\n")


def configure() -> None:
    _erase_stored_secrets()
    console = logging.StreamHandler()
    console.setLevel(logging.WARNING)
    handlers: list[logging.Handler] = [
        console,
        _PrivateLog(data_folder.folder("logs") / "server.log", maxBytes=2_000_000, backupCount=2),
    ]
    for handler in handlers:
        handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.raiseExceptions = False  # A full disk would print each record raw.
    logging.captureWarnings(True)
    for app in settings.BRIDGE_APPS:
        logging.getLogger(app).setLevel(logging.INFO)
    # Its warnings quote the path of every refused request.
    logging.getLogger("django.request").setLevel(logging.ERROR)
    # The admin's static files are small, so reading one whole is fine.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
