"""`/identity`. It reads from the snapshot, and changes through the bridge."""

import asyncio
import re
from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

from . import link, messages, shared_folder
from .messages import Sender
from .resolver import MOLECULE, TERMINAL, Directory, Person, account_key, resolve

PAGE = 50
HELP = """\
/identity status - the configuration, and who you are
/identity list - the accounts, numbered, and the boards
/identity add PLATFORM ID PEER - map an account to a peer
/identity rm INDEX - remove the account with that number
/identity board SLUG PEER - set a board's default peer
All but status are for the terminal and for owners."""

_ARGUMENT_COUNTS = {"status": (0,), "list": (0, 1), "add": (3,), "rm": (1,), "board": (2,)}
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def install(ctx: Any) -> None:
    ctx.register_command("identity", _handle, description="Who is which Honcho peer", args_hint="[status|list|help]")


def _handle(text: str) -> str | Awaitable[str]:
    sender = messages.caller()
    # A call to the bridge must not hold up the gateway's other chats.
    return asyncio.to_thread(_answer, sender, text) if messages.on_event_loop() else _answer(sender, text)


def _answer(sender: Sender | None, text: str) -> str:
    action, *words = [quoted or bare for quoted, bare in _WORD.findall(text)] or ["status"]
    action = action.lower()
    if len(words) not in _ARGUMENT_COUNTS.get(action, ()):
        return HELP
    if not (directory := shared_folder.directory()):
        return (
            "The identity snapshot is missing or broken, so Hermes names peers by itself. Start the bridge to fix it."
        )
    if action == "status":
        return _status(directory, sender)
    if sender and not _is_owner(directory, sender):
        return "Only the terminal and owners may list or change identities. Owners are marked in the bridge's admin."
    try:
        if action == "list":
            return _list(directory, *words)
        if action == "rm":
            return _remove(directory, *words)
        return _add(directory, *words) if action == "add" else _board(*words)
    except link.Refused as refusal:
        return str(refusal)


def _is_owner(directory: Directory, sender: Sender) -> bool:
    return sender.platform != MOLECULE and sender.resolve(directory).peer in directory.owners


def _status(directory: Directory, sender: Sender | None) -> str:
    you = sender.resolve(directory) if sender else resolve(directory, Person(*TERMINAL))
    return (
        f"Your peer: {you.peer or 'whichever Hermes chooses'} ({you.reason})\n"
        f"Your account: {f'{sender.platform} {sender.id}' if sender else ' '.join(TERMINAL)}\n"
        f"Accounts: {len(directory.accounts)}, boards: {len(directory.boards)}\n"
        f"fallback_peer: {directory.fallback_peer or 'none'}\n"
        f"enforce_context_peer: {str(directory.enforce_context_peer).lower()}"
    )


def _list(directory: Directory, first: str = "1") -> str:
    lines = [
        f"{number}. {platform} {account_id} -> {peer}{' (owner)' if peer in directory.owners else ''}"
        for number, ((platform, account_id), peer) in enumerate(directory.accounts.items(), 1)
    ]
    lines += [f"Board {slug} -> {peer}" for slug, peer in directory.boards.items()]
    if not lines:
        return "There are no accounts or boards. /identity add PLATFORM ID PEER maps an account."
    start = _index(first, len(lines))
    more = [f"/identity list {start + PAGE + 1} shows more."] if len(lines) > start + PAGE else []
    return "\n".join(lines[start : start + PAGE] + more)


def _add(directory: Directory, platform: str, account_id: str, peer: str) -> str:
    link.change("POST", "accounts", {"platform": platform, "id": account_id, "peer": peer, "replace": True})
    key = account_key(platform, account_id)
    before = directory.accounts.get(key, peer)
    moved = "" if before == peer else f", and no longer {before}"
    return f"{' '.join(key)} is now {peer}{moved}. A chat that is under way changes after /new."


def _remove(directory: Directory, number: str) -> str:
    index = _index(number, len(directory.accounts))
    (platform, account_id), peer = list(directory.accounts.items())[index]
    link.change("DELETE", f"accounts/{quote(platform, safe='')}/{quote(account_id, safe='')}")
    return f"Removed {platform} {account_id} from {peer}. The accounts after it have new numbers."


def _board(slug: str, peer: str) -> str:
    link.change("POST", "boards", {"slug": slug, "peer": peer})
    return f"Cards on board {slug.lower()} with no context_peer are now {peer}'s."


def _index(number: str, count: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", number) and 1 <= int(number) <= count):
        raise link.Refused(f"Nothing has the number {number[:20]}. /identity list shows the numbers, from 1.")
    return int(number) - 1
