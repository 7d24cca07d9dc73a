"""`view_image`: a picture from a root, made small enough for a model to take."""

import io

from hermesbridge.errors import BridgeError
from hermesbridge.gate.tools import Picture
from hermesbridge.lib.text import clip
from tools.access.view import Confinement
from tools.fs import safe_open

MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_PIXELS = 50_000_000
# Model providers refuse a picture over 5 MB once it is encoded, or over 8,000 pixels a side.
MAX_SENT_BYTES = 3_500_000
MAX_SENT_SIDE = 8000
SHRUNK_SIDE = 2048


def view(confinement: Confinement, given: str) -> Picture:
    place = confinement.locate(given)
    try:
        with safe_open.open_file(place.real) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise confinement.failure(place, given, error) from None
    return fit(data, clip(given, 300))


def fit(data: bytes, name: str) -> Picture:
    """Check a picture's bytes, and shrink it if a model could not take it as it is."""
    from PIL import Image, ImageOps  # Here, since it costs every server memory and few calls need it.

    if len(data) > MAX_FILE_BYTES:
        raise BridgeError("too_large", f"{name} is over 10 MiB.", "Save a smaller copy and view that.", status=413)
    try:
        with Image.open(io.BytesIO(data), formats=("GIF", "JPEG", "PNG", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if len(data) <= MAX_SENT_BYTES and max(image.size) <= MAX_SENT_SIDE:
                image.load()
                kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
                return Picture(data, f"image/{kind}")
            image.thumbnail((SHRUNK_SIDE, SHRUNK_SIDE))
            smaller = io.BytesIO()
            ImageOps.exif_transpose(image).convert("RGBA").save(smaller, "WEBP", quality=80, method=1)
            return Picture(smaller.getvalue(), "image/webp")
    except Image.DecompressionBombError:
        raise BridgeError(
            "too_large", f"{name} has over {MAX_PIXELS:,} pixels.", "Save a smaller copy and view that.", status=413
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise BridgeError(
            "not_an_image",
            f"{name} is not a whole GIF, JPEG, PNG or WebP picture.",
            "Convert it, or use read for text.",
        ) from None
