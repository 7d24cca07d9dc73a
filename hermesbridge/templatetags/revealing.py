"""A filter for outside text that the owner must judge."""

from django import template
from django.utils.html import format_html, format_html_join

from hermesbridge.lib import visible

register = template.Library()


@register.filter
def revealed(text: object) -> str:
    """Mark each character that could not be seen, or that would reorder the others."""
    mark = '<mark title="A hidden character">{}</mark>'
    pieces = ((format_html(mark, piece) if hidden else piece,) for piece, hidden in visible.pieces(str(text)))
    return format_html_join("", "{}", pieces)
