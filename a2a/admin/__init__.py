"""The admin pages for delegation."""

from a2a.admin import settings

__all__ = ["settings"]
