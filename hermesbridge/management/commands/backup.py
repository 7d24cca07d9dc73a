import os
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from hermesbridge import hooks
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import absolute
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import backups, data_folder


class Command(BridgeCommand):
    help = "Copy the data folder to a new folder, also while the server runs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", metavar="PATH", help="a folder that does not exist yet, or an empty one")

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        home, target = data_folder.path(), Path(os.path.realpath(absolute(options["path"])))
        if not data_folder.database().exists():
            raise BridgeError("backup_failed", f"{home} holds no database to back up.", "Check HERMESBRIDGE_HOME.")
        _require_fit(target)
        backups.write(target)
        self.say(f"Backed up {home} to {target} ({backups.size_of(target) / 1e6:.1f} MB).")
        if os.name == "posix" and target.stat().st_mode & 0o077:
            self.say("WARNING: That disk cannot keep other users out.")
        self.say("It holds your clients' tokens and old contents of your files, so keep it private.")
        self.say(f"To restore it: run `{program.NAME} stop`, move {home} aside, and copy the backup to that name.")


def _require_fit(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BridgeError("backup_failed", f"{target} exists already.", "Name a new folder, or an empty one.")
    if target.is_relative_to(os.path.realpath(data_folder.path())):
        raise BridgeError("backup_failed", f"{target} is inside the data folder.", "Choose a place outside it.")
    for root in (folder for folders in hooks.readable_folders for folder in folders()):
        if target.is_relative_to(root):
            cause = f"{target} is inside the root {root}, where clients could read each other's tokens in it."
            raise BridgeError("backup_failed", cause, "Choose a place outside the roots.")
