"""How peers, platforms and accounts are spelled."""

import hashlib
import re
import unicodedata

MAX_PEER = 100
MAX_PLATFORM = 64
MAX_ID = 256

BRIDGE = "bridge"
MOLECULE = "molecule"
TERMINAL = ("terminal", "default")

PEER = rf"[A-Za-z0-9_-]{{1,{MAX_PEER}}}"
"""Hermes turns any other character into a hyphen before Honcho sees it, which can merge two people."""


def is_peer(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(PEER, name) is not None


def as_hermes_spells(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)


def suggestion(text: str) -> str:
    """Give a valid peer name that looks like this text."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "-".join(re.findall(r"[A-Za-z0-9_]+", letters))[:MAX_PEER] or "someone"


def own_peer(platform: str, account_id: str) -> str:
    """Give a peer for this account alone. The digest keeps apart ids that differ only where the spelling cannot."""
    digest = hashlib.sha256(f"{platform}\n{account_id}".encode("utf-8", "surrogatepass")).hexdigest()
    return f"{suggestion(platform)[:20]}-{suggestion(account_id)[:40]}-{digest[:16]}"


def account_key(platform: str, account_id: object) -> tuple[str, str]:
    """Platforms ignore case. Ids do not, but for the two kinds that the bridge itself makes up."""
    platform, text = platform.strip().lower(), str(account_id).strip()
    return platform, text.lower() if platform in (BRIDGE, TERMINAL[0]) else text
