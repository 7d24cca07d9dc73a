"""What the bridge's commands share."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.core.management import BaseCommand, CommandParser

from hermesbridge.storage import database


class BridgeCommand(BaseCommand):
    """Readies the data folder first. A mistake is a BridgeError, which `utility` prints as one line."""

    requires_system_checks = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }

    def writes(self, options: dict[str, Any]) -> bool:
        """If not, the command creates and migrates nothing."""
        return options.get("action") not in ("list", "show", "url")

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        self._called_from_command_line = False  # So that a bad argument raises, and prints no page of usage.
        return super().create_parser(prog_name, subcommand, **kwargs)

    def execute(self, *args: Any, **options: Any) -> str | None:
        if self.writes(options):
            database.prepare()
            return super().execute(*args, **options)
        with database.looking():
            return super().execute(*args, **options)

    def say(self, text: str) -> None:
        """Print a line, whatever the terminal's encoding."""
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        self.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self.stdout.flush()

    def table(self, rows: Iterable[Sequence[str]], if_empty: str) -> None:
        table = list(rows)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        self.say("\n".join(lines) or if_empty)
