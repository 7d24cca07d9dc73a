import json
import sqlite3
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from django.core.management import CommandParser
from django.db import DatabaseError

from hermesbridge import doctor
from hermesbridge.checks import data_folder
from hermesbridge.errors import BridgeError
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import database, failures


class Command(BridgeCommand):
    help = "Check the bridge, Hermes and the connected clients, and say how to fix what is wrong. Changes nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--conversation-key", metavar="KEY", help="check this conversation too")

    def execute(self, *args: Any, **options: Any) -> None:
        # It opens the database itself, since one that cannot be opened is a finding like any other.
        findings = _examine(options["conversation_key"])
        failed = any(finding.status == "fail" for finding in findings)
        if options["json"]:
            self.say(json.dumps({"ok": not failed, "checks": [asdict(f) for f in findings]}, indent=2))
        else:
            for line in (*doctor.lines(findings), "", doctor.tally(findings)):
                self.say(line)
        if failed:
            sys.exit(1)


def _examine(conversation_key: str | None) -> list[doctor.Finding]:
    findings = doctor.run("data_folder", data_folder.modes)
    with ExitStack() as stack:
        try:
            findings.append(replace(data_folder.migrations(), name="migrations"))
            stack.enter_context(database.looking())
        except (BridgeError, DatabaseError, sqlite3.Error, OSError) as error:
            explained = error if isinstance(error, BridgeError) else failures.of_storage(error)
            return [*findings, replace(doctor.from_error(explained), name="migrations")]
        return [*findings, *doctor.examine(conversation_key)]
