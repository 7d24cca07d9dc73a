"""Checks of the data folder: its modes, its migrations, a recent restore, and the files that were imported.

`modes` and `migrations` come before the database is opened, so the command calls them itself.
"""

import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from django.utils import timezone

from hermesbridge import doctor, importer
from hermesbridge.auth import standing_rights
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.models import AuditRecord
from hermesbridge.storage import data_folder, database

RECENT = timedelta(days=1)


def modes() -> Iterator[doctor.Finding]:
    folder = data_folder.path()
    if not folder.exists():
        yield doctor.warn(f"{folder} does not exist yet.", f"`{program.NAME} runserver` creates it.")
    elif not folder.is_dir() or not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        yield doctor.fail(f"{folder} is not a folder that you can write.", "Set HERMESBRIDGE_HOME to one that is.")
    elif exposed := _open_to_others():
        fix = f"Run `chmod -R go-rwx {program.quote(folder)}`."
        yield doctor.fail(f"Other users have access to {', '.join(exposed[:5])}.", fix)
    else:
        yield doctor.ok(f"{folder} is private.")


def _open_to_others() -> list[str]:
    if os.name != "posix":
        return []
    folder = data_folder.path()
    paths = [folder, *folder.iterdir(), *folder.glob("tokens/*"), *folder.glob("backups/*")]
    return [str(path) for path in paths if path.exists() and path.stat().st_mode & 0o077]


def migrations() -> doctor.Finding:
    if not data_folder.database().exists():
        return doctor.ok("There is no database yet.")
    database.require_sound()
    if not (pending := database.pending_migrations()):
        return doctor.ok("The database is up to date.")
    detail = f"The database lacks {len(pending)} of this version's migrations, starting with {pending[0]}."
    if data_folder.running_server():
        return doctor.fail(detail, f"Run `{program.NAME} stop`, then `{program.NAME} runserver`.")
    return doctor.warn(detail, f"`{program.NAME} runserver` applies them.")


@doctor.check("restore")
def withdrawn() -> Iterator[doctor.Finding]:
    records = AuditRecord.objects.filter(tool=standing_rights.EVENT, at__gt=timezone.now() - RECENT).order_by("pk")
    if losses := " ".join(records.values_list("subject", flat=True)[:100]):
        yield doctor.warn(
            f"The data folder was restored, less what is not known to stand still. {clip(losses, 4000)}",
            "Grant again what you still want. The audit trail has the whole list, under the tool restore.",
        )


@doctor.check("imported_file")
def imported_files() -> Iterator[doctor.Finding]:
    if not (imported := importer.imported()):
        yield doctor.ok("Nothing has been imported.")
    for file in map(Path, imported):
        if not file.exists():
            yield doctor.ok(f"{file} is gone. The bridge does not need it.", name=file.name)
        elif not (drift := importer.drift(file)):
            yield doctor.ok(f"{file} is as it was imported.", name=file.name)
        else:
            yield doctor.warn(
                " ".join(drift),
                f"Run `{program.NAME} import_config {program.quote(file)}`, or take the change back and make it in "
                "the admin.",
                name=file.name,
            )
