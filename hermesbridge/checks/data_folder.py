"""The two checks that come before the database is opened, so the command calls them itself."""

import os
from collections.abc import Iterator

from hermesbridge.checks import doctor
from hermesbridge.lib import program
from hermesbridge.storage import data_folder, database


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
