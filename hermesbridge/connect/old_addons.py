"""Recognising the add-ons that the bridge replaces."""

import json
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.hermes import installation
from hermesbridge.hermes.installation import Plugin
from hermesbridge.lib.nested import dig, listed

MOLECULE_PLATFORMS = (("platforms", "molecule-a2a"), ("gateway", "platforms", "molecule-a2a"))

_NAMES = frozenset({"chatbridge", "identity", "molecule-a2a"})
_AFFIXES = frozenset({"hermes", "plugin", "platform"})
_CLIENT_SIDE = ("codex-hermes-a2a-bridge", "codex-a2a-gateway")


def plugins(profile_home: Path) -> list[str]:
    """Those that this profile loads, each as `plugins.enabled` names it."""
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
    """Where this profile's config.yaml has the older Molecule adapter turned on."""
    config = hermes.config(profile_home)
    return [keys for keys in MOLECULE_PLATFORMS if dig(config, *keys, "enabled")]


def servers(table: Any) -> list[str]:
    """Among a client's MCP servers, those that offer the same `hermes_*` tools."""
    return [
        name
        for name, entry in (table.items() if isinstance(table, dict) else ())
        if dig(entry, "enabled") is not False
        and any(old in json.dumps(entry, default=str).replace("_", "-") for old in _CLIENT_SIDE)
    ]


def _is_replaced(name: str, plugin: Plugin | None) -> bool:
    if name == "hermesbridge":
        return False
    sources = filter(Path.is_file, plugin.folder.glob("*.py") if plugin else ())
    if any(b"identity-config.json" in file.read_bytes() for file in sources):
        return True
    stems = {_stem(name), _stem(plugin.name if plugin else name)}
    # An unrelated plugin, which edits SOUL.md through tools, is called `identity` too.
    if plugin and plugin.manifest.get("provides_tools"):
        stems.discard("identity")
    return bool(stems & _NAMES)


def _stem(name: str) -> str:
    return "-".join(word for word in name.lower().replace("_", "-").split("-") if word not in _AFFIXES)
