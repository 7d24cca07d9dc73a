"""Template filters for times, for messages, and for outside text that the owner must judge."""

import re
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeData

from hermesbridge.lib import visible

register = template.Library()


@register.filter(expects_localtime=True)
def briefly(moment: datetime) -> str:
    """Give a time, with no date if it is today. It never says "ago", which would change a panel at every refresh."""
    return (
        f"{moment:%H:%M:%S}" if moment.date() == timezone.localdate() else f"{moment:%b} {moment.day}, {moment:%H:%M}"
    )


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
