"""What `help` prints: the bridge's own commands, and Django's only on request."""

import difflib
import re
import textwrap

from django.core.management import get_commands, load_command_class

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip

WIDTH = 100
_ASKING = ("help", "--help", "-h")
_WITHOUT_DJANGO = {
    "stdio": "Relay an MCP client's standard input and output to the server.",
    "version": "Print the version.",
}


def asked_for(arguments: list[str]) -> str:
    """Give the list of commands that these arguments ask for, if they ask for one."""
    first, *rest = arguments or ["help"]
    if first not in _ASKING or rest not in ([], ["--all"], ["version"], ["help"]):
        return ""
    commands = get_commands()
    own = {name: _purpose(app, name) for name, app in commands.items() if not app.startswith("django.")}
    purposes = own | _WITHOUT_DJANGO
    width = max(map(len, purposes))
    lines = [f"Usage: {program.NAME} COMMAND [ARGUMENTS]", ""]
    lines += [f"  {name:{width}}  {purposes[name]}" for name in sorted(purposes)]
    if rest == ["--all"]:
        names = ", ".join(sorted(commands.keys() - own.keys()))
        lines += ["", "Django's commands:", textwrap.indent(textwrap.fill(names, WIDTH), "  ")]
    lines += ["", "Add --help to a command for its arguments. `help --all` lists Django's commands too."]
    return "\n".join(lines) + "\n"


def require_known(name: str) -> None:
    known = [*get_commands(), *_WITHOUT_DJANGO, *_ASKING]
    if name not in known:
        guess = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, known, 1))
        cause = f"Unknown command: {clip(name, 80)!r}.{guess}"
        raise BridgeError("unknown_command", cause, f"`{program.NAME} help` lists them.")


def _purpose(app: str, name: str) -> str:
    return re.split(r"(?<=\.) ", load_command_class(app, name).help, maxsplit=1)[0]
