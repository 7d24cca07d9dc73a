"""Filters for times."""

from datetime import datetime

from django import template
from django.utils import timezone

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
