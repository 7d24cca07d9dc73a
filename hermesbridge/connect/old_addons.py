"""Recognising the add-ons that the bridge replaces. An app adds its own from its `connect` module."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.hermes import installation
from hermesbridge.hermes.installation import Plugin
from hermesbridge.lib.nested import dig, listed
from hermesbridge.registry import Registry

_AFFIXES = frozenset({"hermes", "plugin", "platform"})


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


known: Registry[OldAddOn] = Registry("connect")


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
    return [keys for old in known for keys in old.platforms if dig(config, *keys, "enabled")]


def servers(table: Any) -> list[str]:
    """Name those of a client's MCP servers that offer the same tools as the bridge."""
    return [
        name
        for name, entry in (table.items() if isinstance(table, dict) else ())
        if dig(entry, "enabled") is not False
        and any(old in json.dumps(entry, default=str).replace("_", "-") for each in known for old in each.servers)
    ]


def _is_replaced(name: str, plugin: Plugin | None) -> bool:
    if name == "hermesbridge":
        return False
    names = {_stem(name), _stem(plugin.name if plugin else name)}
    return any(old.is_plugin(names, plugin) for old in known)


def _stem(name: str) -> str:
    return "-".join(word for word in name.lower().replace("_", "-").split("-") if word not in _AFFIXES)
