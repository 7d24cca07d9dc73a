"""The owner's time zone. Times are stored in UTC, and shown as the owner's clock has them."""

import os
import time
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from django.conf import settings
from django.http import HttpRequest

COOKIE = "hermesbridge_zone"
"""Set by `owner.js`. The browser may be on another machine, at the far end of an SSH tunnel."""


def of(request: HttpRequest) -> tzinfo:
    try:
        return ZoneInfo(request.COOKIES[COOKIE])
    except (KeyError, ValueError, OSError):
        return datetime.now(UTC).astimezone().tzinfo or UTC


def restore_machine_zone() -> None:
    """Put the machine's time zone back.

    Django puts its own zone in TZ, where the logs and every child process would take it from.
    """
    if hasattr(time, "tzset"):
        os.environ.pop("TZ", None)
        if (inherited := getattr(settings, "INHERITED_TZ", None)) is not None:
            os.environ["TZ"] = inherited
        time.tzset()
