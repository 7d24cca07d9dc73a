"""The plugin that is copied into Hermes. It uses only the standard library; the bridge imports its pure modules."""

from typing import Any


def register(ctx: Any) -> None:
    """Attach the plugin to Hermes. Each part stands alone, so a Hermes that has dropped one hook keeps the others."""
    from . import api_sessions, chatbridge, entrances, log, memory, messages, projects, session_search, slash

    for part in (memory, api_sessions, messages, slash, chatbridge, session_search, projects, entrances):
        with log.never_failing(f"setting up {part.__name__.rpartition('.')[2]}"):
            part.install(ctx)
