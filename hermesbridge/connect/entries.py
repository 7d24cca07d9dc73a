"""Reading an entry in another program's list of MCP servers."""

import re
from typing import Any

from hermesbridge.auth.tokens import TOKEN_PREFIX
from hermesbridge.lib.nested import dig

_SECRET_URL = re.compile(r"https?://[^/]+/([^/]+)/mcp/?")


def command_in(entry: Any) -> list[str]:
    """Give the command line that an entry starts. OpenCode keeps it as one list, and the others in two parts."""
    command, arguments = dig(entry, "command"), dig(entry, "args")
    words = command if isinstance(command, list) else [command, *(arguments if isinstance(arguments, list) else ())]
    return [str(word) for word in words]


def environment_in(entry: Any) -> dict[str, Any]:
    """Give the variables that an entry sets for its command."""
    variables = dig(entry, "environment" if isinstance(dig(entry, "command"), list) else "env")
    return variables if isinstance(variables, dict) else {}


def relay_client(words: list[str]) -> str:
    """Name the client of a command line that starts the relay. For any other command line, give nothing."""
    last = [word for word in words if word != "--follow-cwd"][-3:]
    return last[2] if len(last) == 3 and last[:2] == ["stdio", "--client"] else ""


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
