from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from hermesbridge.importer import run
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Take over the settings in the file of an add-on that the bridge replaces."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="show what it would import, and change nothing")

    def writes(self, options: dict[str, Any]) -> bool:
        return not options["dry_run"]

    def handle(self, *args: Any, **options: Any) -> None:
        importer, job = run(options["file"], dry_run=options["dry_run"])
        self.say(f"{'Would import' if job.dry_run else 'Imported'} {job.file} as {importer.kind}:")
        for line in job.lines:
            self.say(f"  {line}")
        for warning in job.warnings:
            self.say(f"Warning: {warning}")
        if job.dry_run:
            self.say("Nothing was changed.")
