"""The entry that `connect` writes in a program's list of MCP servers."""

from contextlib import suppress
from typing import Any

from hermesbridge.auth import clients, tokens
from hermesbridge.connect import entries
from hermesbridge.connect.api_keys import warn_if_readable
from hermesbridge.connect.plan import Plan
from hermesbridge.connect.targets import Target
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.storage import data_folder


def add(plan: Plan) -> None:
    """Put the entry in the plan, keeping what the owner has added to an earlier one."""
    target = plan.target
    earlier = plan.get(target.file(), target.keys)
    tuned = earlier if entries.is_bridge(earlier) else {}
    was_by_url = target.name == "hermes" and bool(entries.token_in(tuned))
    by_url = plan.flags["http"] or (was_by_url and not plan.flags["stdio"])
    entry = (_url_entry(plan, tuned) if by_url else _relay_entry(target, tuned)) | plan.filters
    if tuned.get("enabled") is False:
        entry["enabled"] = True
    # What the owner added to the entry may be a secret.
    plan.set(target.file(), target.keys, entry, secret=bool(tuned or by_url))


def _relay_entry(target: Target, tuned: dict[str, Any]) -> dict[str, Any]:
    words = program.command("stdio", "--client", target.name, *["--follow-cwd"] * target.starts_in_project)
    environment = entries.environment_in(tuned) | {"HERMESBRIDGE_HOME": str(data_folder.path())}
    kept = {key: value for key, value in tuned.items() if key not in ("url", "httpUrl", "headers", "oauth")}
    if target.name == "opencode":
        return kept | {"type": "local", "command": words, "environment": environment}
    transport = {"type": "stdio"} if "type" in kept else {}
    return kept | transport | {"command": words[0], "args": words[1:], "env": environment}


def _url_entry(plan: Plan, tuned: dict[str, Any]) -> dict[str, Any]:
    plan.token = tokens.new_token()
    if client := clients.unrevoked(plan.target.name):
        with suppress(BridgeError):
            plan.token = tokens.token_of(client)
    url = f"{tokens.local_url()}/mcp"
    plan.note(f"The bridge is registered at {url}.")
    warn_if_readable(plan, plan.target.file())
    headers = tuned["headers"] if isinstance(tuned.get("headers"), dict) else {}
    kept = {key: value for key, value in tuned.items() if key not in ("command", "args", "env")}
    return kept | {"url": url, "headers": headers | {"Authorization": f"Bearer {plan.token}"}}
