"""A second click on a button does nothing more, and reports what the first did.

`owner.js` adds to each form a number that stands for this one visit to its page. The same form from the same visit is
a repeat.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.messages.storage.base import Message
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from hermesbridge.lib.text import digest

FIELD = "_visit"
MAX_REMEMBERED = 200


@dataclass
class _Click:
    lock: threading.Lock = field(default_factory=threading.Lock)
    led_to: str = ""
    said: list[Message] = field(default_factory=list)


_clicks: dict[str, _Click] = {}
_clicks_lock = threading.Lock()


def once(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Wrap a view. An answer that is no redirect, such as a form with errors, has saved nothing and is made anew."""

    @wraps(view)
    def wrapped(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if FIELD not in request.POST:
            return view(request, *args, **kwargs)
        click = _click_of(request)
        with click.lock:
            if click.led_to:
                for message in click.said:
                    messages.add_message(request, message.level, message.message)
                return HttpResponseRedirect(click.led_to)
            response = view(request, *args, **kwargs)
            if isinstance(response, HttpResponseRedirect):
                click.led_to, click.said = response.url, _peek_at_messages(request)
            return response

    return wrapped


def _click_of(request: HttpRequest) -> _Click:
    key = digest(repr((request.get_full_path(), list(request.POST.lists()))))
    with _clicks_lock:
        click = _clicks.setdefault(key, _Click())
        if len(_clicks) > MAX_REMEMBERED:
            del _clicks[next(iter(_clicks))]
    return click


def _peek_at_messages(request: HttpRequest) -> list[Message]:
    storage: Any = messages.get_messages(request)
    said = list(storage)
    storage.used = False
    return said
