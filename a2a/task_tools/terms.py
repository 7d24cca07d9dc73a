"""Telling Hermes which project a task is in.

What the plugin is told with a task, and the token by which it calls back.
"""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from django.core.signing import BadSignature, Signer

from a2a import grants
from a2a.models import Rights, Task
from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.connect import entries
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.terms import Terms
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.storage import data_folder
from identity import peers
from tools import overview
from tools.access.paths import PathAccess


def in_words(task: Task) -> str:
    """Tell Hermes its project in words.

    Hermes's own system prompt names its usual folder, so this is said even where the plugin has changed that.
    """
    if not task.project_path:
        return ""
    return f"Project path: {task.project_path}\nWork in that folder, whichever other one is named as the current."


RECONNECT = f"The owner can run `{program.NAME} connect hermes`, then `hermes gateway restart`."

_CONFINED = (
    "Your terminal and file tools work on the owner's machine, through Hermes Bridge, and reach only these folders: "
    "{folders}. If something is refused or denied, do not look for another way: say so in your answer."
)
_WITHOUT_FILES = "You have no terminal in this conversation, and no files but those that are attached."


def token_of(task: Task) -> str:
    """It is signed and not stored, so it outlasts a restart. It opens nothing once its task has ended."""
    return Signer(salt="task").sign(task.public_id)


def task_id_in(token: str) -> str:
    try:
        return Signer(salt="task").unsign(token)
    except BadSignature:
        raise BridgeError("unauthorized", "The request has no task's token.", status=401) from None


def of(task: Task) -> dict[str, Any]:
    """Give the terms of a task that is about to be sent. It blocks."""
    client, server = clients.active().get(task.conversation.client_id or 0), data_folder.running_server()
    terms = Terms(
        token=token_of(task),
        port=server.port if server else 0,
        server_file=str(data_folder.path() / "server.json"),
        confined=task.rights != Rights.UNCONFINED,
        is_stranger=grants.is_stranger(client),
        has_files=bool(task.attachments or (client and grants.has_roots(client))),
        folder=task.project_path,
        briefing=_briefing(task, client),
        peer=peer_of(task) or "",
        allowed=sorted(grants.hermes_tools_of(task)),
        bridge_servers=bridge_servers(task.conversation.profile),
    )
    return asdict(terms)


def peer_of(task: Task) -> str | None:
    client = clients.active().get(task.conversation.client_id or 0)
    return peers.peer_of(task.sender_platform, task.sender_id, is_stranger=grants.is_stranger(client))


def bridge_servers(profile: str) -> list[str]:
    """Name the MCP servers that lead back to the bridge. The gateway's own serve every profile before 0.21."""
    names = set()
    for home in {hermes.home(), hermes.home_of(profile) or hermes.home()}:
        servers = dig(hermes.config(home), "mcp_servers")
        for name, entry in servers.items() if isinstance(servers, dict) else ():
            if entries.is_bridge(entry) or clients.authenticate(entries.secret_in_url(entry)):
                names.add(str(name))
    return sorted(names | {"chatbridge"})


def not_attached(detail: str) -> BridgeError:
    cause = f"The bridge's plugin could not attach to this Hermes ({detail}), so nothing ran."
    remedy = f"{RECONNECT} If that does not help, update the bridge."
    return BridgeError("plugin_cannot_attach", cause, remedy, status=503)


def no_plugin() -> BridgeError:
    cause = "Hermes has not loaded this version of the bridge's plugin, which confines a task, so nothing ran."
    return BridgeError("plugin_missing", cause, RECONNECT, status=503)


def _briefing(task: Task, client: Caller | None) -> str:
    parts = [in_words(task)]
    if task.rights != Rights.UNCONFINED:
        roots = PathAccess(client).roots if client and grants.has_roots(client) else []
        folders = ", ".join(root.real for root in roots[: overview.MAX_ROOTS])
        parts.append(_CONFINED.format(folders=folders) if roots else _WITHOUT_FILES)
    if client and task.project_path:
        with suppress(BridgeError):  # The task is about to be cancelled for the loss of its project.
            view = PathAccess(client)
            if instructions := overview.project(view, view.locate(task.project_path))["instructions"]:
                parts.append(f"The project's instructions:\n\n{instructions}")
    return "\n\n".join(filter(None, parts))
