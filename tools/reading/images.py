"""`view_image`: a picture from a root, made small enough for a model to take."""

import re
import time

from hermesbridge.errors import BridgeError
from hermesbridge.gate.tools import Picture
from hermesbridge.lib.text import clip
from tools.access.paths import PathAccess
from tools.documents import converter, converting
from tools.fs import safe_open

MAX_FILE_BYTES = 10 * 1024 * 1024
_SIGNATURE = re.compile(rb"GIF8[79]a|\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)


def view(path_access: PathAccess, given: str) -> Picture:
    place = path_access.locate(given)
    try:
        with safe_open.open_file(place.real) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise path_access.failure(place, given, error) from None
    return fit(data, clip(given, 300))


def fit(data: bytes, name: str) -> Picture:
    """Check a picture's bytes, and shrink it if a model could not take it as it is."""
    smaller = "Save a smaller copy and view that."
    if len(data) > MAX_FILE_BYTES:
        raise BridgeError("too_large", f"{name} is over 10 MiB.", smaller, status=413)
    if _SIGNATURE.match(data):
        # A few bytes can stand for a picture that fills the memory, so the server never decodes one itself.
        with converting.turn(deadline := time.monotonic() + converting.MAX_SECONDS):
            status, output = converting.run(data, "picture", deadline)
        if status == 0:
            kind, _, shrunk = output.partition(b"\n")
            return Picture(shrunk or data, f"image/{kind.decode()}")
        if status == converter.TOO_LARGE:
            cause = f"{name} has over {converter.MAX_PIXELS:,} pixels, or needs too much time or memory to decode."
            raise BridgeError("too_large", cause, smaller, status=413)
    raise BridgeError(
        "not_an_image", f"{name} is not a whole GIF, JPEG, PNG or WebP picture.", "Convert it, or use read for text."
    )
