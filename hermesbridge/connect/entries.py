"""An entry in another program's list of MCP servers: reading one, and writing the bridge's own."""

import re
from contextlib import suppress
from typing import Any

from hermesbridge.auth import clients, tokens
from hermesbridge.auth.tokens import TOKEN_PREFIX
from hermesbridge.connect.api_keys import warn_if_readable
from hermesbridge.connect.plan import Plan
from hermesbridge.connect.targets import Target
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.storage import data_folder

_SECRET_URL = re.compile(r"https?://[^/]+/([^/]+)/mcp/?")


def command_in(entry: Any) -> list[str]:
    """Give the command line that an entry starts. OpenCode keeps it as one list, and the others in two parts."""
    command, arguments = dig(entry, "command"), dig(entry, "args")
    if isinstance(command, list):
        words = command
    elif isinstance(arguments, list):
        words = [command, *arguments]
    else:
        words = [command]
    return [str(word) for word in words]


def environment_in(entry: Any) -> dict[str, Any]:
    """Give the variables that an entry sets for its command."""
    variables = dig(entry, "environment" if isinstance(dig(entry, "command"), list) else "env")
    return variables if isinstance(variables, dict) else {}


def relay_client(words: list[str]) -> str:
    """Name the client of a command line that starts the relay. For any other command line, give nothing."""
    last = [word for word in words if word != "--follow-cwd"][-3:]
    match last:
        case ["stdio", "--client", name]:
            return name
    return ""


def is_relay(entry: Any) -> bool:
    """Say whether an entry starts this program's relay."""
    return bool(relay_client(command_in(entry)))


def token_in(entry: Any) -> str:
    """Give the bridge's token from an entry's headers, or nothing."""
    header = dig(entry, "headers", "Authorization")
    return header.removeprefix("Bearer ") if str(header).startswith(f"Bearer {TOKEN_PREFIX}") else ""


def secret_in_url(entry: Any) -> str:
    """Give what stands before `/mcp` in an entry's address, which may be a token, or nothing."""
    found = _SECRET_URL.fullmatch(str(dig(entry, "url")))
    return found[1] if found else ""


def is_bridge(entry: Any) -> bool:
    """Say whether an entry has one of the two shapes that `connect` writes: the relay, or a URL with a header."""
    return is_relay(entry) or bool(token_in(entry))


def add(plan: Plan) -> None:
    """Put the entry in the plan, keeping what the owner has added to an earlier one."""
    target = plan.target
    earlier = plan.get(target.file(), target.keys)
    tuned = earlier if is_bridge(earlier) else {}
    was_by_url = target.name == "hermes" and bool(token_in(tuned))
    by_url = plan.flags["http"] or (was_by_url and not plan.flags["stdio"])
    entry = _url_entry(plan, tuned) if by_url else _relay_entry(target, tuned)
    entry |= plan.filters
    if tuned.get("enabled") is False:
        entry["enabled"] = True
    # What the owner added to the entry may be a secret.
    plan.set(target.file(), target.keys, entry, secret=bool(tuned or by_url))


def _relay_entry(target: Target, tuned: dict[str, Any]) -> dict[str, Any]:
    words = program.command("stdio", "--client", target.name)
    if target.starts_in_project:
        words.append("--follow-cwd")
    environment = environment_in(tuned) | {"HERMESBRIDGE_HOME": str(data_folder.path())}
    kept = {key: value for key, value in tuned.items() if key not in ("url", "httpUrl", "headers", "oauth")}
    if target.name == "opencode":
        return kept | {"type": "local", "command": words, "environment": environment}
    transport = {"type": "stdio"} if "type" in kept else {}
    return kept | transport | {"command": words[0], "args": words[1:], "env": environment}


def _url_entry(plan: Plan, tuned: dict[str, Any]) -> dict[str, Any]:
    plan.token = tokens.new_token()
    if client := clients.unrevoked(plan.target.name):
        with suppress(BridgeError):  # Its token's file is lost, so it gets the new one.
            plan.token = tokens.token_of(client)
    url = f"{tokens.local_url()}/mcp"
    plan.note(f"The bridge is registered at {url}.")
    warn_if_readable(plan, plan.target.file())
    headers = tuned["headers"] if isinstance(tuned.get("headers"), dict) else {}
    kept = {key: value for key, value in tuned.items() if key not in ("command", "args", "env")}
    return kept | {"url": url, "headers": headers | {"Authorization": f"Bearer {plan.token}"}}
