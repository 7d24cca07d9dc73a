"""The older MCP servers that offer the same `hermes_*` tools."""

from hermesbridge.connect import old_addons

old_addons.known.add(old_addons.OldAddOn(servers=("codex-hermes-a2a-bridge", "codex-a2a-gateway")))
