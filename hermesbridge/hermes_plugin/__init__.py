"""The plugin that is copied into Hermes as `hermesbridge`. It uses only the standard library.

It confines tasks: `entrances` starts a turn under its `terms`, and `routing` puts each of its tool calls to the bridge.
It also gives Honcho the right peer: `memory` asks the `resolver`, and `slash` is the command `/identity`.
`paired_chats` carries requests to the owner's chat, and the answers back.
The bridge imports the modules that need no Hermes.
"""

from typing import Any


def register(ctx: Any) -> None:
    """Attach the plugin to Hermes. Each part stands alone, so a Hermes that has dropped one hook keeps the others."""
    from . import (
        api_sessions,
        chatbridge,
        entrances,
        log,
        memory,
        messages,
        paired_chats,
        projects,
        session_search,
        slash,
    )

    for part in (memory, api_sessions, messages, slash, chatbridge, session_search, projects, entrances, paired_chats):
        with log.never_failing(f"setting up {part.__name__.rpartition('.')[2]}"):
            part.install(ctx)
