"""The add-ons and earlier entries that `connect` replaces, and the limits that pass from them to the new entry."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermesbridge import hermes, hooks
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import entries
from hermesbridge.connect.plan import Plan
from hermesbridge.hermes import installation
from hermesbridge.hermes.installation import Plugin
from hermesbridge.lib.nested import dig, listed
from hermesbridge.models import Client

_AFFIXES = frozenset({"hermes", "plugin", "platform"})

FILTERS = ("tools", "enabled_tools", "disabled_tools", "includeTools", "excludeTools")
"""The keys by which Hermes, Codex and Gemini CLI limit a server's tools."""


@dataclass(frozen=True)
class OldAddOn:
    is_plugin: Callable[[set[str], Plugin | None], bool] = lambda _names, _plugin: False
    """Gets a Hermes plugin's names, without words such as `hermes` and `plugin`, and its files if they were found."""
    platforms: tuple[tuple[str, ...], ...] = ()
    """Where config.yaml may turn it on as a platform."""
    servers: tuple[str, ...] = ()
    """What a client's entry for its MCP server would contain."""
    is_entry: Callable[[Any], bool] = lambda _entry: False
    """Says whether one of Hermes's MCP servers is this add-on, whose place the bridge then takes."""


def plugins(profile_home: Path) -> list[str]:
    """List the old plugins that this profile loads, each as `plugins.enabled` names it."""
    config = hermes.config(profile_home)
    enabled = [name for name in listed(config, "plugins", "enabled") if isinstance(name, str)]
    disabled = listed(config, "plugins", "disabled")
    folders = {
        name: plugin
        for plugin in installation.plugins_in(profile_home / "plugins")
        for name in (plugin.name, plugin.folder.name)
    }
    return [name for name in enabled if name not in disabled and _is_replaced(name, folders.get(name))]


def platforms(profile_home: Path) -> list[tuple[str, ...]]:
    """List the places where this profile's config.yaml turns an old add-on on as a platform."""
    config = hermes.config(profile_home)
    return [keys for old in hooks.old_addons for keys in old.platforms if dig(config, *keys, "enabled")]


def servers(table: Any) -> list[str]:
    """Name those of a client's MCP servers that offer the same tools as the bridge."""
    return [
        name
        for name, entry in (table.items() if isinstance(table, dict) else ())
        if dig(entry, "enabled") is not False
        and any(
            old in json.dumps(entry, default=str).replace("_", "-") for each in hooks.old_addons for old in each.servers
        )
    ]


def _is_replaced(name: str, plugin: Plugin | None) -> bool:
    if name == "hermesbridge":
        return False
    names = {_stem(name), _stem(plugin.name if plugin else name)}
    return any(old.is_plugin(names, plugin) for old in hooks.old_addons)


def _stem(name: str) -> str:
    return "-".join(word for word in name.lower().replace("_", "-").split("-") if word not in _AFFIXES)


def take_over(plan: Plan) -> None:
    """Find the entry that the new one replaces, and put its limits in the plan.

    `hermes mcp add` lets its user choose the name, so in Hermes an entry of another name counts too, and is turned off.
    """
    target, file = plan.target, plan.target.file()
    servers = plan.get(file, (target.table,))
    if not isinstance(servers, dict):
        return
    own = servers.get(target.server)
    replaced = []
    if own and (target.name == "hermes" or _is_ours(own)):
        replaced.append(own)
    if target.name == "hermes" and not entries.is_bridge(own):
        for name, entry in servers.items():
            if name == target.server or dig(entry, "enabled") is False:
                continue
            if _leads_here(entry):
                plan.set(file, (target.table, name, "enabled"), False)
                plan.note(f"Server {name} led to the same tools. It is kept, turned off.")
                replaced.insert(len(replaced) if _leads_here(own) else 0, entry)
    if not replaced:
        return
    plan.filters = {key: limit for key in FILTERS if (limit := dig(replaced[0], key)) is not None}
    if plan.filters and not entries.is_bridge(own):
        plan.note("The earlier entry limited the tools, and the new one does the same.")
    client = client_of(replaced[0])
    if client and not clients.find(target.name):
        plan.replaced = client
        plan.note(f"{target.title} has called the bridge as client {client}, whose limits its own client gets too.")


def _is_ours(entry: Any) -> bool:
    return entries.is_bridge(entry) or bool(client_of(entry))


def _leads_here(entry: Any) -> bool:
    return bool(client_of(entry)) or any(old.is_entry(entry) for old in hooks.old_addons)


def client_of(entry: Any) -> Client | None:
    """Find the client that an entry calls the bridge as, however it was registered. It may be a revoked one."""
    if name := entries.relay_client(entries.command_in(entry)):
        return clients.find(name)
    header = str(dig(entry, "headers", "Authorization")).removeprefix("Bearer ")
    # `hermes mcp add --auth header` keeps the token in .env.
    if variable := re.fullmatch(r"\$\{(\w+)\}", header):
        header = hermes.dotenv().get(variable[1]) or ""
    held = [tokens.digest(token) for token in (entries.secret_in_url(entry), header)]
    return Client.objects.filter(token_hash__in=held).first()


def pass_limits(old: Client, new: Client) -> None:
    """Hold a new client to the limits of the one that it replaces."""
    new.read_only = old.read_only
    new.save()
    for copy in hooks.client_limits:
        copy(old, new)
