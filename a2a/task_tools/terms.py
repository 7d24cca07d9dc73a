"""The terms that Hermes is given with a task: its rights, project and peer, and the token by which it calls back."""

import logging
from dataclasses import asdict
from typing import Any

from django.core.signing import BadSignature, Signer

from a2a import grants
from a2a.models import Task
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

logger = logging.getLogger(__name__)

RECONNECT = f"The owner can run `{program.NAME} connect hermes`, then `hermes gateway restart`."
_CONFINED = (
    "Your terminal and file tools work on the owner's machine, through Hermes Bridge, and reach only these folders: "
    "{folders}. If something is refused or denied, do not look for another way: say so in your answer."
)
_WITHOUT_FILES = "You have no terminal in this conversation, and no files but those that are attached."


def of(task: Task) -> dict[str, Any]:
    """Give the terms of a task that is about to be sent. It blocks."""
    client, server = grants.client_of(task), data_folder.running_server()
    terms = Terms(
        token=_token_of(task),
        port=server.port if server else 0,
        server_file=str(data_folder.path() / "server.json"),
        confined=grants.is_confined(task),
        is_stranger=grants.is_stranger(client),
        has_files=grants.has_files(task, client),
        folder=task.project_path,
        briefing=_briefing(task, client),
        peer=peer_of(task) or "",
        allowed=sorted(grants.hermes_tools_of(task)),
        bridge_servers=bridge_servers(task.conversation.profile),
    )
    return asdict(terms)


def in_words(task: Task) -> str:
    """Tell Hermes its project in words.

    Hermes's own system prompt names its usual folder, so this is said even where the plugin has changed that.
    """
    if not task.project_path:
        return ""
    return f"Project path: {task.project_path}\nWork in that folder, whichever other one is named as the current."


def peer_of(task: Task) -> str | None:
    client = grants.client_of(task)
    return peers.peer_of(task.sender_platform, task.sender_id, is_stranger=grants.is_stranger(client))


def bridge_servers(profile: str) -> list[str]:
    """Name the MCP servers that lead back to the bridge. The gateway's own serve every profile before 0.21."""
    names = set()
    for home in {hermes.home(), hermes.home_of(profile) or hermes.home()}:
        servers = dig(hermes.config(home), "mcp_servers")
        if not isinstance(servers, dict):
            continue
        for name, entry in servers.items():
            if entries.is_bridge(entry) or clients.authenticate(entries.secret_in_url(entry)):
                names.add(str(name))
    return sorted(names | {"chatbridge"})


def task_id_in(token: str) -> str:
    try:
        return Signer(salt="task").unsign(token)
    except BadSignature:
        raise BridgeError("unauthorized", "The request has no task's token.", status=401) from None


def not_attached(detail: str) -> BridgeError:
    cause = f"The bridge's plugin could not attach to this Hermes ({detail}), so nothing ran."
    remedy = f"{RECONNECT} If that does not help, update the bridge."
    return BridgeError("plugin_cannot_attach", cause, remedy, status=503)


def no_plugin() -> BridgeError:
    cause = "Hermes has not loaded this version of the bridge's plugin, which confines a task, so nothing ran."
    return BridgeError("plugin_missing", cause, RECONNECT, status=503)


def _token_of(task: Task) -> str:
    """Make a token that is signed and not stored, so it outlasts a restart. It opens nothing once its task ends."""
    return Signer(salt="task").sign(task.public_id)


def _briefing(task: Task, client: Caller | None) -> str:
    parts = [in_words(task)]
    if grants.is_confined(task):
        parts.append(_its_folders(client))
    if client and task.project_path:
        parts.append(_project_instructions(task, client))
    return "\n\n".join(filter(None, parts))


def _its_folders(client: Caller | None) -> str:
    if client is None or not grants.has_roots(client):
        return _WITHOUT_FILES
    roots = PathAccess(client).roots
    if not roots:
        return _WITHOUT_FILES
    return _CONFINED.format(folders=", ".join(root.real for root in roots[: overview.MAX_ROOTS]))


def _project_instructions(task: Task, client: Caller) -> str:
    try:
        view = PathAccess(client)
        instructions = overview.project(view, view.locate(task.project_path))["instructions"]
    except BridgeError as error:  # The task is about to be cancelled for the loss of its project.
        logger.info("The instructions of %s's project were not read. %s", task, error.message)
        return ""
    return f"The project's instructions:\n\n{instructions}" if instructions else ""
