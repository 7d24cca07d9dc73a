"""The owner's yes to work with no witness in a root of which undo cannot keep everything. It is asked for once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hermesbridge.approvals import queue
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, digest, encodable
from hermesbridge.models import Approval
from tools.fs.paths import deepest_holder, is_inside
from tools.models import Root
from tools.scanner.protocol import ScanResult

REASON = "Undo cannot keep a copy of all that it could destroy."
MAX_NAMES = 5


class RootGaps(NamedTuple):
    root: str
    """Its real path."""
    words: str
    """What is not kept, and why."""


class NeedsAYes(BridgeError):
    """Work with no witness would reach these gaps, of which the owner has not been asked."""

    def __init__(self, gaps: list[RootGaps]) -> None:
        super().__init__("not_allowed", REASON, "Try again, and the owner is asked.", retryable=True, status=403)
        self.gaps = gaps


def unaccepted(results: dict[str, ScanResult], git_folders: Mapping[str, str]) -> list[RootGaps]:
    """List the gaps that these scans found in roots for which the owner has not said yes.

    `git_folders` gives the root that answers for each git folder outside the roots.
    """
    with_gaps = {top: result for top, result in results.items() if result.gaps}
    if not with_gaps:
        return []
    is_accepted = dict(Root.objects.values_list("resolved", "partial_undo"))
    found = []
    for top, result in with_gaps.items():
        root = deepest_holder(git_folders.get(top, top), is_accepted, "")
        if root and not is_accepted[root]:
            found.append(RootGaps(root, in_words(root, result.gaps, result.gap_count)))
    return found


def in_words(root: str, gaps: dict[str, str], count: int) -> str:
    names = [f"{clip(_name(path, root), 100)} ({reason})" for path, reason in list(gaps.items())[:MAX_NAMES]]
    more = f", and {count - len(names):,} more" if count > len(names) else ""
    return encodable(", ".join(names) + more)


def _name(path: str, root: str) -> str:
    if path == root:
        return "some of the files at its top"
    return os.path.relpath(path, root) if is_inside(path, root) else path


def sentences(gaps: Sequence[RootGaps]) -> list[str]:
    """Tell the owner what a yes means."""
    return [
        f"In {root}, undo keeps no copy of: {words}. A yes holds for all later commands and tasks there too."
        for root, words in gaps
    ]


def likeness(roots: Iterable[str]) -> str:
    """Give the likeness of a request that asks nothing but this about these roots."""
    return digest(repr(("partial undo", sorted(set(roots)))))


def accept(roots: list[str], answered: Approval) -> None:
    """Note the owner's yes, and pass it on to the requests that ask nothing else."""
    for root in Root.objects.filter(resolved__in=roots):
        root.partial_undo = True
        root.save(update_fields=["partial_undo"])
    same = queue.waiting().filter(likeness__in=[likeness(roots), *(likeness([root]) for root in roots)], choice="")
    same.update(choice=queue.Choice.ONCE, answered_by=queue.by_the_yes_to(answered))
