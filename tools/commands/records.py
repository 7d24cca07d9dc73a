"""The record of each process, which has enough to show it, to stop it from a terminal, and to end it after a crash."""

import logging
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.lib import processes, redaction
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import config_cache, data_folder
from tools.commands.permits import Permit
from tools.fs import trees
from tools.models import Process
from tools.models.changes import Checkpoint
from tools.sandbox import scratch

logger = logging.getLogger(__name__)


@transaction.atomic
def reserve_id() -> int:
    """Take an id for a process that may never start. SQLite hands out none twice."""
    placeholder = Process.objects.create(sandboxed=False)
    pk = placeholder.pk
    placeholder.delete()
    return pk


def open_record(permit: Permit, temporary: str, tag: str, pk: int | None) -> int:
    """Record a process before it starts: its tag is enough to find it, should the server die before it has a mark."""
    return Process.objects.create(
        pk=pk,
        client_name=permit.caller.name,
        task_id=permit.caller.task_id,
        command=clip(redaction.command_line(permit.line), 1000),
        workdir=encodable(permit.workdir),
        sandboxed=permit.sandboxed,
        tag=tag,
        temporary=temporary,
    ).pk


def note_mark(pk: int, mark: str) -> None:
    Process.objects.filter(pk=pk).update(mark=mark)


def note_urls(pk: int, urls: list[str]) -> None:
    Process.objects.filter(pk=pk, ended_at=None).update(urls=urls)


def close_record(pk: int, exit_code: int | None, ended_by: str) -> None:
    Process.objects.filter(pk=pk).update(ended_at=timezone.now(), exit_code=exit_code, ended_by=ended_by, urls=[])


def running() -> list[Process]:
    return list(Process.objects.filter(ended_at=None))


def request_stop(pk: int) -> bool:
    """Ask the server to end a process, and say whether it was running."""
    asked = Process.objects.filter(pk=pk, ended_at=None).update(ended_by="owner")
    config_cache.poke()
    return bool(asked)


def stop_requests() -> list[int]:
    return list(Process.objects.filter(ended_at=None, ended_by="owner").order_by().values_list("pk", flat=True))


def end_leftovers() -> None:
    for process in running():
        end_leftover(process)


def end_leftover(process: Process) -> None:
    """End a process whose server has died."""
    logger.info("Ending what is left of %s.", process)
    processes.end_tree(process.mark, process.tag, grace=0.1)
    trees.remove(process.temporary)
    close_record(process.pk, None, "crash")


def forget(cutoff: datetime) -> None:
    retention.delete(Process.objects.filter(ended_at__lt=cutoff), 5000)


def disown_commands() -> None:
    """Let go of the commands and checkpoints that were under way when the data folder was copied.

    Their processes and temporary folders are the original's, and what has changed since is not their doing.
    """
    for process in running():
        close_record(process.pk, None, "restore")
    Checkpoint.objects.all().delete()
    for guard in list((data_folder.path() / scratch.FOLDER).glob("guard-*")):
        guard.unlink()
