"""The profile that plans epics: whether it can, and what it is told."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a2a.models import Epic
from hermesbridge import hermes, program
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip

TOOLSET = "kanban"
REMEDY = f"`{program.NAME} connect hermes --kanban`, then `hermes gateway restart`"


def home_of(profile: str) -> Path | None:
    """To a gateway, `default` is the home that it was started in."""
    return hermes.home() if profile == "default" else hermes.profiles().get(profile)


def require_home(profile: str) -> Path:
    if home := home_of(profile):
        return home
    raise BridgeError(
        "unsupported_profile",
        f"Hermes has no profile {clip(profile, 80)!r}, which lead_profile names. The owner can run "
        f"`hermes profile create NAME`, or `{program.NAME} config set lead_profile NAME`.",
        status=503,
    )


def require_tools(profile: str, backend: str) -> None:
    home = require_home(profile)
    config = hermes.config(home)
    if lists_kanban(config, "agent", "disabled_toolsets"):
        remedy = f"take kanban out of agent.disabled_toolsets in {home / 'config.yaml'}"
    elif not lists_kanban(config, "toolsets") or (
        backend == "runs" and not lists_kanban(config, "platform_toolsets", "api_server")
    ):
        remedy = f"run {REMEDY}"
    else:
        return
    message = f"The lead profile {profile} has no kanban tools, so it could create no card. The owner can {remedy}."
    raise BridgeError("no_kanban_tools", message, status=503)


def lists_kanban(config: Mapping[str, Any], *keys: str) -> bool:
    listed = hermes.dig(config, *keys)
    return isinstance(listed, list) and TOOLSET in listed


def multiplex_keys(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Where the gateway's switch for serving other profiles is. One at the top beats one under `gateway`."""
    return ("multiplex_profiles",) if "multiplex_profiles" in config else ("gateway", "multiplex_profiles")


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

## The epic
{text}"""
