"""What the bridge's commands share: a ready data folder, safe output, and common flags and questions."""

import json
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandParser

from hermesbridge import owner_log
from hermesbridge.auth import standing_rights
from hermesbridge.connect import setup
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.storage import database

MAX_LIMIT = 100_000


class BridgeCommand(BaseCommand):
    """A command that readies the data folder first. A mistake is a BridgeError, which `utility` prints as one line."""

    requires_system_checks = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }

    has_reader = True
    """It turns false once the output's pipe has closed."""

    def writes(self, options: dict[str, Any]) -> bool:
        """Say whether the command writes. If not, it creates and migrates nothing."""
        return options.get("action") not in ("list", "show", "url")

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        self._called_from_command_line = False  # So that a bad argument raises, and prints no page of usage.
        return super().create_parser(prog_name, subcommand, **kwargs)

    def execute(self, *args: Any, **options: Any) -> str | None:
        if self.writes(options):
            database.prepare()
            try:
                with owner_log.recording("on the command line"):
                    return super().execute(*args, **options)
            finally:
                standing_rights.note()
        with database.looking():
            return super().execute(*args, **options)

    def say(self, text: str) -> None:
        """Print text as text, whatever it holds and whatever the terminal's encoding.

        Should the reader have gone, as `head` does, the command still finishes its work.
        """
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        try:
            self.stdout.write(visible.inert(text).encode(encoding, "backslashreplace").decode(encoding))
            self.stdout.flush()
        except BrokenPipeError:
            self.has_reader = False
            discard_output()

    def say_json(self, value: object) -> None:
        self.say(json.dumps(value, indent=2))

    def table(self, rows: Iterable[Sequence[str]], if_empty: str) -> None:
        table = [[visible.one_line(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        self.say("\n".join(lines) or if_empty)


def add_json(parser: ArgumentParser) -> None:
    """Add the flag with no default, so that an action's parser does not undo one that came before the action."""
    parser.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")


def add_limit(parser: ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--limit", type=_limit, default=default, metavar="N", help=f"how many to list; {default} if not given"
    )


def _limit(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= MAX_LIMIT):
        raise ArgumentTypeError(f"give a number from 0 to {MAX_LIMIT}")
    return int(text)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def discard_output() -> None:
    """Send all further output nowhere, so that Python does not trip over a closed pipe again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def ask_first(folder: Path, say: Callable[[str], None]) -> None:
    """Return only if the folder is an ordinary one, or the owner says yes."""
    if not (why := setup.too_wide(folder)):
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise BridgeError("invalid_path", f"{why}.", "Name a project's folder, or add --yes to approve it anyway.")
    say(f"{why}. Approve it anyway? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        sys.exit("Nothing was changed.")
