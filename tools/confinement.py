"""The bridge trusts no program in the writable roots, and flags the files there that other programs run."""

import os

from hermesbridge import protected
from hermesbridge.lib.text import clip
from tools.access import paths
from tools.changes import flags, timeline
from tools.models import Change
from tools.models.changes import Cause

protected.writable_folders.add(paths.writable_roots)
protected.readable_folders.add(lambda: [root.real for root in paths.PathAccess(None).every_root])


@timeline.listeners.add
def flag_what_runs_unasked(change: Change, paths: list[str]) -> str | None:
    if change.cause in (Cause.PATCH, Cause.UNDO):  # The owner has seen its diff, and said yes.
        return None
    if not (found := [path for path in flags.run_unasked(paths) if os.path.lexists(path) and not os.path.isdir(path)]):
        return None
    source = f"process {change.cause_id}" if change.cause == "command" else f"change {change.pk}"
    flags.flag(change.client_name, source, found, {})
    return f"Other programs run {clip(', '.join(found), 500)} unasked, so the owner is told of this change."
