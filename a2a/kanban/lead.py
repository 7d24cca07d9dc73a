"""The profile that plans epics: whether it can, and what it is told."""

from pathlib import Path

from a2a.dispatch.epic_approval import HEADING
from a2a.models import Epic
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.nested import listed
from hermesbridge.lib.text import clip

TOOLSET = "kanban"
REMEDY = f"`{program.NAME} connect hermes --kanban`, then `hermes gateway restart`"


def require_home(profile: str) -> Path:
    if home := hermes.home_of(profile):
        return home
    raise BridgeError(
        "unsupported_profile",
        f"Hermes has no profile {clip(profile, 80)!r}, which lead_profile names.",
        f"The owner can run `hermes profile create NAME`, or `{program.NAME} config set lead_profile NAME`.",
        status=503,
    )


def require_tools(profile: str, backend: str) -> None:
    home = require_home(profile)
    config = hermes.config(home)
    if TOOLSET in listed(config, "agent", "disabled_toolsets"):
        remedy = f"take kanban out of agent.disabled_toolsets in {home / 'config.yaml'}"
    elif TOOLSET not in listed(config, "toolsets") or (
        backend == "runs" and TOOLSET not in listed(config, "platform_toolsets", "api_server")
    ):
        remedy = f"run {REMEDY}"
    else:
        return
    raise BridgeError(
        "no_kanban_tools",
        f"The lead profile {profile} has no kanban tools, so it could create no card.",
        f"The owner can {remedy}.",
        status=503,
    )


def brief(epic: Epic, text: str) -> str:
    metadata = f"context_peer: {epic.context_peer}\n" if epic.context_peer else ""
    return f"""\
You are the lead for the epic below. Plan it as kanban cards for workers to carry out; do not do the work yourself.

Project path: {epic.project_path}
Board: {epic.board}

Create each card with kanban_create, and give it:
- board "{epic.board}", always, since the current board may be another
- workspace_kind "dir", with the project path as workspace_path
- an assignee, which is one of these profiles: {clip(", ".join(hermes.profiles()), 2000)}
- as parents, the cards that must be done before it
- a body that stands alone, since its worker sees nothing of this message, and that ends with exactly this block:

```metadata
{metadata}epic: {epic.mark}
```

Then reply with each card's id and title.

{HEADING}{text}"""
