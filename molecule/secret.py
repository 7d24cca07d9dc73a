"""Checking the secret that Molecule sends with each message."""

import hashlib
import hmac
import time
from collections import deque

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit
from molecule import wire
from molecule.models import molecule_settings

MAX_REFUSALS_NOTED_A_MINUTE = 60
"""This limit keeps a stranger from pushing the audit trail's other records out."""

_refusals: deque[float] = deque(maxlen=MAX_REFUSALS_NOTED_A_MINUTE)
RUNTIME = Caller(0, "molecule", frozenset(), read_only=True, remote=False, soft_errors=False)
ROUTE = "a2a/inbound"


def check(given: str) -> None:
    secret = molecule_settings().molecule_secret
    # Digests, so that the time taken does not show the secret's length either.
    if secret and not hmac.compare_digest(_digest(given), _digest(secret)):
        _note_refusal()
        remedy = f"Send the owner's molecule_secret as {wire.SECRET_HEADER}."
        raise BridgeError("unauthorized", "The secret is missing or wrong.", remedy, status=401)


def _note_refusal() -> None:
    now = time.monotonic()
    if len(_refusals) < MAX_REFUSALS_NOTED_A_MINUTE or now - _refusals[0] > 60:
        _refusals.append(now)
        audit.note(RUNTIME.name, ROUTE, "", "unauthorized", 0)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
