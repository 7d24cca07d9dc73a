"""`workspace`: where a client is, what it may do there, and what the project asks of whoever works in it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate.tools import SwitchCheck
from hermesbridge.lib.text import encodable
from tools.access import switches
from tools.access.paths import CheckedPath, PathAccess
from tools.commands import permits, rules
from tools.fs import safe_open
from tools.fs.paths import is_inside
from tools.fs.text import TextFile, decode_line
from tools.git import repository
from tools.shell import environment

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_INSTRUCTION_BYTES = 32 * 1024
MAX_ROOTS = 200

_UNLISTED = {
    "refuse": "Only commands that a rule allows may run, one plain command a call.",
    "ask": "Any {shell} line may be sent. The owner is asked first, unless a rule allows it.",
    "sandbox": "Any {shell} line runs in a sandbox, which can change only writable roots. Rules may give more.",
}


def describe(caller: Caller, given: str) -> dict[str, Any]:
    path_access = PathAccess(caller)
    path_access.require_roots()
    no_editing, no_commands = _refusal(switches.may_patch, caller), _refusal(switches.may_run, caller)
    default, about_default = None, {}
    try:
        default = path_access.locate(path_access.default_folder())
    except BridgeError as error:
        about_default = {"note": error.message}
    else:
        about_default = {"default_folder": encodable(default.real)}
    roots = [
        {
            "path": root.real,
            "writable": not root.read_only and not (no_editing and no_commands),
            "default": default is not None and root == default.root,
        }
        | ({"no_commands": True} if root.no_commands and not root.read_only else {})
        | ({} if os.path.isdir(root.real) else {"missing": True})
        for root in path_access.roots[:MAX_ROOTS]
    ]
    reply: dict[str, Any] = {"roots": roots, **about_default}
    if len(path_access.roots) > MAX_ROOTS:
        reply["more_roots"] = len(path_access.roots) - MAX_ROOTS
    reply["editing"] = no_editing or "Files in writable roots may be changed, and each change can be undone."
    reply["commands"] = no_commands or _commands(path_access)
    if given and not os.path.lexists((place := path_access.locate(given)).real):
        raise path_access.failure(place, given, FileNotFoundError())
    chosen = path_access.locate(given) if given else default
    return reply | project(path_access, chosen) if chosen else reply


def _commands(path_access: PathAccess) -> str:
    mode = permits.unlisted()
    said = _UNLISTED[mode].format(shell=environment.shell_name())
    return f"{said} {rules.allowed(path_access)}" if mode == "refuse" or rules.for_client(path_access) else said


def _refusal(check: SwitchCheck, caller: Caller) -> str:
    try:
        check(caller)
    except BridgeError as error:
        return error.message
    return ""


def project(path_access: PathAccess, place: CheckedPath) -> dict[str, Any]:
    """Give the branch and the instructions of the project that holds a path."""
    folder = os.path.dirname(place.real) if os.path.isfile(place.real) else place.real
    top = repository.top_of(folder)
    found = dict(_instruction_files(path_access, folder))
    # The nearest file is the most particular, so it is the last to be cut.
    left, texts = MAX_INSTRUCTION_BYTES, []
    for path, (text, size) in found.items():
        shown = text.encode()[: max(left, 0)].decode(errors="ignore")
        left -= len(shown.encode())
        if shown != text or size > MAX_INSTRUCTION_BYTES:
            line = shown.count("\n") + 1
            shown += f"\n[Cut here. Read {encodable(path)} from start_line={line}.]"
        texts.append(f"==> {encodable(path)} <==\n{shown}" if len(found) > 1 else shown)
    return {
        "path": encodable(folder),
        "branch": repository.branch(top) if top else None,
        "instructions": "\n\n".join(reversed(texts)),
        "instruction_files": [encodable(path) for path in reversed(found)],
    }


def _instruction_files(path_access: PathAccess, folder: str) -> Iterator[tuple[str, tuple[str, int]]]:
    """Give the path, text and size of one file in this folder and in each above it that the client may read."""
    for each in (Path(folder), *Path(folder).parents):
        if not any(is_inside(str(each), root.real) for root in path_access.roots):
            return
        for path in (str(each / name) for name in INSTRUCTION_FILES):
            if os.path.lexists(path) and (start := _start_of(path_access, path)):
                yield path, start
                break


def _start_of(path_access: PathAccess, path: str) -> tuple[str, int] | None:
    with suppress(BridgeError, OSError), safe_open.open_file(path_access.locate(path).real) as file:
        text, lines, size = TextFile(file), [], 0
        for raw, whole in text.lines(1, MAX_INSTRUCTION_BYTES) if text.encoding else ():
            lines.append(decode_line(raw, whole=whole))
            if (size := size + len(raw) + 1) > MAX_INSTRUCTION_BYTES:
                break
        if any(map(str.strip, lines)):
            return "\n".join(lines) + "\n", size
    return None
