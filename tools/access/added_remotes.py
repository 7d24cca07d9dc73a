"""The git remotes that commands have added. No branch may track one until the owner has let a command use it.

Otherwise the owner's own next `git push` could go to an address that they have never seen.
"""

import os
import re

from tools.access.facts import Facts

_facts = Facts("remotes")
forget = _facts.forget


def note_added(git_folder: str, address: str) -> bool:
    """Say whether that is on record."""
    _facts.add(git_folder, address)
    return _facts.has(git_folder, address)


def note_allowed(address: str) -> None:
    _facts.add("allowed", plain(address))


def is_unseen(git_folder: str, address: str) -> bool:
    """Tell whether a command added this address, which leads out of the project, and the owner has not allowed it."""
    if not _facts.has(git_folder, address):
        return False
    top, address = os.path.dirname(git_folder), address.removeprefix("file://")
    if ":" not in address.partition("/")[0]:
        address = os.path.realpath(os.path.join(top, os.path.expanduser(address)))
        if address.startswith(f"{top}/"):
            return False
    return not _facts.has("allowed", plain(address))


def plain(address: str) -> str:
    """Give one spelling for the several that a repository's address has."""
    return re.sub(r"[:/]+", "/", re.sub(r"\Assh://|/?(\.git)?/?\Z", "", address))
