"""Identity's admin pages."""

from identity.admin import directory, question, reports

__all__ = ["directory", "question", "reports"]
