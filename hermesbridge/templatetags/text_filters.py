"""Template filters for times, for messages, and for outside text that the owner must judge."""

import re
from collections.abc import Iterable
from datetime import datetime

from django import template
from django.contrib.messages.storage.base import Message
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeData
from django.utils.text import capfirst

from hermesbridge import links
from hermesbridge.lib import visible

register = template.Library()

_WORDS = {
    "ok": "OK",
    "answering": "Being passed on",
    "approval_denied": "Denied",
    "approval_lapsed": "Not answered in time",
    "approval_withdrawn": "Withdrawn",
    "bridge_internal": "The bridge failed",
    "invalid_json": "Malformed JSON",
    "read_only": "Read-only",
    "unauthorized": "Not let in",
}


@register.filter(expects_localtime=True)
def briefly(moment: datetime) -> str:
    """Give a time, with no date if it is today. It never says "ago", which would change a panel at every refresh."""
    return (
        f"{moment:%H:%M:%S}" if moment.date() == timezone.localdate() else f"{moment:%b} {moment.day}, {moment:%H:%M}"
    )


@register.filter
def in_words(code: object) -> str:
    """Word a state or an error's code for the owner."""
    return _WORDS.get(str(code)) or capfirst(str(code).removeprefix("a2a_").replace("_", " "))


@register.filter(name="visible")
def shown_as_text(text: object) -> str:
    return visible.revealed(str(text))


@register.filter
def with_code(message: object) -> str:
    """Set what a message has between backticks as code."""
    parts = str(message).split("`")
    if len(parts) % 2 == 0 or isinstance(message, SafeData):
        return str(message)
    return format_html_join(
        "", "{}", ((format_html("<code>{}</code>", p) if n % 2 else p,) for n, p in enumerate(parts))
    )


@register.filter
def keeping_its_end(text: object) -> str:
    """Mark up a line so that, where it does not fit, its middle is cut and a file's name stays in sight."""
    line = visible.revealed(str(text)[:1000])
    name = re.search(r"(?<=[/\\])[^/\\]{1,40}\Z", line)
    head, tail = (line[: name.start()], name[0]) if name else (line, "")
    return format_html('<span class="cut" title="{}"><span>{}</span><span>{}</span></span>', line, head, tail)


@register.filter
def revealed(text: object) -> str:
    """Mark each character that could not be seen, or that would reorder the others."""
    mark = '<mark title="A hidden character">{}</mark>'
    pieces = ((format_html(mark, piece) if hidden else piece,) for piece, hidden in visible.pieces(str(text)))
    return format_html_join("", "{}", pieces)


@register.filter
def each_once(messages: Iterable[Message]) -> list[Message]:
    """A double click leaves its messages twice."""
    return list({message.message: message for message in messages}.values())


@register.filter
def task_url(task_id: str) -> str:
    return next((page.url for page in links.pages_of({"bridge_task_id": task_id})), "")
