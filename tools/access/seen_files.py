"""What each client last saw of a file, so that it does not replace what someone has saved since.

It is kept on the disk, since a client's relay may restart the bridge unnoticed.
"""

from hermesbridge.auth.clients import Caller
from tools.access.facts import Facts

MAX_BYTES = 10 * 1024 * 1024
"""No larger file can be replaced."""

_digests = Facts("seen")
forget = _digests.forget


def remember(caller: Caller, real: str, digest: str) -> None:
    _digests.set_digest(real, _seen_by(caller), digest)


def has_changed(caller: Caller, real: str, digest: str) -> bool:
    """Tell whether the client saw other content there. Of a file that it never read, it expects none."""
    return _digests.digest_of(real, _seen_by(caller)) not in (None, digest)


def _seen_by(caller: Caller) -> str:
    return f"{caller.id} {caller.task_id}"
