"""The server's log: warnings on stderr, and more in `logs/server.log`. No token reaches either."""

import logging
import re
import warnings
from functools import cache
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler

from django.conf import settings

from hermesbridge import hooks
from hermesbridge.auth.tokens import TOKEN_PREFIX
from hermesbridge.lib import secret_shapes
from hermesbridge.lib.files import private_opener
from hermesbridge.storage import data_folder


@cache
def _secrets() -> re.Pattern[str]:
    """Our own tokens anywhere, and an imported one or a sign-in code by its place in a path."""
    paths = "|".join(re.escape(policy.path) for policy in hooks.routes if policy.token_in_path)
    in_path = rf"(?<=/)[\w.~-]{{16,}}(?={paths}|/\.well-known)|(?<=/admin/enter/)[\w-]+"
    return re.compile(rf"{TOKEN_PREFIX}[\w-]{{20,}}|{in_path}")


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _secrets().sub("[token]", secret_shapes.redact(super().format(record)))


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=private_opener)


def configure() -> None:
    console = logging.StreamHandler()
    console.setLevel(logging.WARNING)
    handlers: list[logging.Handler] = [
        console,
        _PrivateLog(data_folder.folder("logs") / "server.log", maxBytes=2_000_000, backupCount=2),
    ]
    for handler in handlers:
        handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.raiseExceptions = False  # A full disk would print each record raw.
    logging.captureWarnings(True)
    for app in settings.BRIDGE_APPS:
        logging.getLogger(app).setLevel(logging.INFO)
    # Its warnings quote the path of every refused request.
    logging.getLogger("django.request").setLevel(logging.ERROR)
    # The admin's static files are small, so reading one whole is fine.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
