"""The one change that stands for all that a task changed."""

import secrets

from hermesbridge.lib.text import clip
from tools.changes import checkpoints, describing, journal, recording
from tools.models import Change
from tools.models.changes import Cause


def sum_up(task_id: str, cause: Cause, label: str) -> checkpoints.Finished:
    """Record a change whose parts are the task's changes, once the task is over. Asking again gives the same one."""
    with journal.locked():
        parts = list(Change.objects.defer("diff").filter(task_id=task_id))
        if not parts:
            return checkpoints.Finished()
        newest = parts[0]
        if newest.parts or (len(parts) == 1 and newest.cause == cause):
            return checkpoints.as_finished(newest)
        whole = Change(
            token=secrets.token_hex(8),
            client_id=newest.client_id,
            client_name=newest.client_name,
            cause=cause,
            cause_id=task_id,
            task_id=task_id,
            label=clip(label, 300),
            parts=[part.pk for part in reversed(parts)],
            roots=sorted({root for part in parts for root in part.roots}),
            note=" ".join(dict.fromkeys(part.note for part in parts if part.note)),
            flag=" ".join(dict.fromkeys(part.flag for part in parts if part.flag)),
            overlapped=any(part.overlapped for part in parts),
            kept_bytes=recording.LEAST_KEPT_BYTES if any(part.kept_bytes for part in parts) else 0,
            steps=[],
        )
        files = describing.files(step for part in parts for step in recording.steps_of(part))
        whole.files, whole.more_files = files[: describing.MAX_FILES], len(files[describing.MAX_FILES :])
        whole.project, whole.summary = describing.project_and_summary([file["path"] for file in files], whole.roots)
        whole.save()
        return checkpoints.as_finished(whole)
