"""Letting go of the commands and checkpoints that were under way when the data folder was copied."""

from hermesbridge.storage import data_folder
from tools.commands import records
from tools.commands.sandbox import scratch
from tools.models.changes import Checkpoint


def disown_commands() -> None:
    """Their processes and temporary folders are the original's, and what has changed since is not their doing."""
    for process in records.running():
        records.close_record(process.pk, None, "restore")
    Checkpoint.objects.all().delete()
    for guard in list((data_folder.path() / scratch.FOLDER).glob("guard-*")):
        guard.unlink()
