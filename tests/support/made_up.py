"""Secrets that open nothing. They are built from pieces, so that no scanner finds one in this repository."""

import base64
import hashlib


def letters(count: int, seed: str = "") -> str:
    """Give letters and digits that look random, and are the same for the same seed."""
    encoded = base64.b64encode(hashlib.shake_128(seed.encode()).digest(count * 2 + 16)).decode()
    return "".join(filter(str.isalnum, encoded))[:count]


def github_token(seed: str = "") -> str:
    return "ghp" + "_" + letters(36, seed)


def private_key(seed: str = "", kind: str = "OPENSSH ") -> str:
    label = f"{kind}PRIVATE" + " KEY"
    body = "".join(letters(64, f"{seed}{line}") + "\n" for line in range(4))
    return f"-----BEGIN {label}-----\n{body}-----END {label}-----\n"
