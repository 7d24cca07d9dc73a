"""Flags: telling the owner of a change to a file that other programs run unasked, and of what the guard took back."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice

from django.urls import reverse

from hermesbridge import notifications, retention
from hermesbridge.lib.text import clip, encodable
from tools.access import autorun
from tools.access.paths import PathAccess
from tools.models.changes import Cause, Change
from tools.models.commands import FlaggedFile

MAX_FLAGS = 20
"""One command or patch has at most this many files listed."""
MAX_FILES_IN_A_FOLDER = 1000


def run_unasked(paths: Iterable[str]) -> list[str]:
    return autorun.among(paths, [root.real for root in PathAccess(None).every_root])


def versions(places: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Give each such file at or below these places, with numbers that any change to it alters."""
    found = {}
    for place in run_unasked(places):
        for path in islice(autorun.files_at(place), MAX_FILES_IN_A_FOLDER):
            with suppress(OSError):  # It has gone meanwhile.
                status = os.lstat(path)
                found[path] = (status.st_ino, status.st_ctime_ns)
    return found


def flag(client_name: str, source: str, changed: Iterable[str], reverted: Mapping[str, str]) -> None:
    """Record files for the dashboard, once for each source, and notify the owner. `reverted` has what each held.

    With no client's name, nobody is blamed.
    """
    known = set(
        FlaggedFile.objects.filter(source=source, client_name=clip(client_name, 64)).values_list("path", flat=True)
    )
    paths = [path for path in dict.fromkeys([*reverted, *changed]) if encodable(path) not in known]
    rows = [
        FlaggedFile.objects.create(
            client_name=clip(client_name, 64),
            source=source,
            path=encodable(path),
            reverted=path in reverted,
            held=clip(reverted.get(path, ""), 20_000),
        )
        for path in paths[:MAX_FLAGS]
    ]
    if not rows:
        return
    first = rows[0]
    summary = f"{first.path} changed in {client_name}'s {source}. {first.advice}"
    if not client_name:
        summary = f"{first.path} changed while {source} ran. {first.advice}"
    if len(paths) > 1:
        summary += f" It is one of {len(paths)} such files."
    url = reverse("admin:tools_flaggedfile_change", args=[first.pk])
    notifications.notify("change_flagged", first.pk, client_name, summary, url)


def flag_change(change: Change, paths: list[str]) -> str:
    """Flag the files of a new change that other programs run unasked. Give a sentence on them, if there are any."""
    if change.witnessed:  # The owner is asked about its diff.
        return ""
    found = _files_among(paths)
    if not found:
        return ""
    source = f"process {change.cause_id}" if change.cause == Cause.COMMAND else f"change {change.pk}"
    flag(change.client_name, source, found, {})
    return f"Other programs run {clip(', '.join(found), 500)} unasked, so the owner is told of this change."


def flag_unclaimed(process_id: str, paths: list[str]) -> None:
    """Tell of such files that changed unseen while a command was writing, in case it got past its witness."""
    if found := _files_among(paths):
        flag("", f"process {process_id}", found, {})


def _files_among(paths: list[str]) -> list[str]:
    return [path for path in run_unasked(paths) if os.path.lexists(path) and not os.path.isdir(path)]


def forget(cutoff: datetime) -> None:
    retention.delete(FlaggedFile.objects.filter(at__lt=cutoff), 5000)
