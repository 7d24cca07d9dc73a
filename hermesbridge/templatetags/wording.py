"""Filters for times and messages."""

from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

register = template.Library()


@register.filter
def from_iso(text: str) -> datetime:
    return datetime.fromisoformat(text)


@register.filter(expects_localtime=True)
def briefly(moment: datetime) -> str:
    """With no date if it is today. Never "ago", which would change a panel at every refresh."""
    return (
        f"{moment:%H:%M:%S}" if moment.date() == timezone.localdate() else f"{moment:%b} {moment.day}, {moment:%H:%M}"
    )


@register.filter
def with_code(message: object) -> str:
    """Sets what a message has between backticks as code."""
    parts = str(message).split("`")
    if len(parts) % 2 == 0:
        return str(message)
    return format_html_join(
        "", "{}", ((format_html("<code>{}</code>", p) if n % 2 else p,) for n, p in enumerate(parts))
    )
