"""Telling a model that a command's failure looks like the sandbox's doing."""

import re

from tools.commands.rules import RuleSnapshot
from tools.commands.sandbox.landlock import Grant

_NETWORK_TROUBLE = re.compile(
    r"resolve host|name resolution|getaddrinfo|EAI_AGAIN|ENOTFOUND|network is unreachable|(couldn't|failed to) connect"
    r"|new connection|(connect|listen|bind) EACCES|urlopen error|dial (tcp|udp)|socket\.(py|socket)|socket: permission",
    re.IGNORECASE,
)

_FILE_TROUBLE = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)


def hint(output: str, rule: RuleSnapshot, granted: list[Grant], workdir: str) -> str:
    """What to tell a model about a failure that looks like the sandbox's doing."""
    if not rule.network and _NETWORK_TROUBLE.search(output):
        return (
            "This looks like the sandbox, which has no network, not even on this machine. "
            "The owner can allow the network on this command's rule (--network)."
        )
    if _FILE_TROUBLE.search(output):
        around = (
            "The workdir holds a folder that commands may not change, so nothing can be created or removed directly "
            "in it: work in a subfolder. "
        )
        return around * ((workdir, 0) in granted) + (
            "This may be the sandbox: a command writes only in writable roots and $TMPDIR, and reads little else. "
            "The owner can add the folder to this command's rule in the admin, "
            + ("" if rule.network else "allow the network on it (--network), ")
            + "or opt it out (--no-sandbox)."
        )
    return ""
