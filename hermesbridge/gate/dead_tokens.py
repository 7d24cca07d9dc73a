"""Recording calls whose token opens nothing, at a rate that no caller can raise."""

import logging
import time
from collections import Counter

from hermesbridge.auth.oauth import grants
from hermesbridge.auth.tokens import digest
from hermesbridge.gate import audit
from hermesbridge.models import Client
from hermesbridge.storage import config_cache

logger = logging.getLogger(__name__)

QUIET_SECONDS = 60
UNKNOWN = "(unknown)"

_noted_at: dict[tuple[str, str], float] = {}
_passed_over: Counter[tuple[str, str]] = Counter()


@config_cache.cached
def _holders() -> dict[str, tuple[str, bool]]:
    return {client.token_hash: (client.name, client.revoked) for client in Client.objects.all()}


def note(token: str, route: str, *, tunnelled: bool = False) -> None:
    """Record a refused token: at most once a minute for each client, and once for all that are nobody's.

    Call it on the event loop. `route` is a policy's path, never one that holds the token.
    """
    name, revoked = _holders().get(digest(token), (UNKNOWN, False))
    if acts_as := grants.client_name(token):
        name, cause = acts_as, f"An app's OAuth token for client {acts_as} does not open this. See `oauth list`."
    elif name == UNKNOWN:
        cause = "The token is no client's: it was replaced, has expired, or never was one."
    elif revoked:
        cause = f"Client {name} is revoked."
    else:
        cause = f"Client {name} is not remote." if tunnelled else f"Client {name} may not use its token here."
    key, now = (name, cause), time.monotonic()
    if key in _noted_at and now - _noted_at[key] < QUIET_SECONDS:
        _passed_over[key] += 1
        return
    _noted_at[key] = now
    detail = cause + " The call came through the tunnel." * tunnelled
    if earlier := _passed_over.pop(key, 0):
        detail += f" Calls like it since the last such record: {earlier:,}."
    logger.info("A call to %s was refused. %s", route, detail)
    audit.note(name, route, "", "unauthorized", 0, detail)
