import os
import sys
from pathlib import Path
from typing import Any

from django.core.management import CommandParser
from django.db import transaction

from hermesbridge import reach
from hermesbridge.auth import clients
from hermesbridge.lib import program
from hermesbridge.management import base
from hermesbridge.management.base import BridgeCommand
from tools.access import roots
from tools.access.paths import PathAccess
from tools.models import Root


class Command(BridgeCommand):
    help = "Manage the folders that clients may work in."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="approve a folder")
        add.add_argument("path")
        add.add_argument("--read-only", action="store_true", help="never change anything in it")
        add.add_argument("--no-commands", action="store_true", help="let files be edited, but no command run or write")
        add.add_argument("--yes", action="store_true", help="do not ask, even if it is a whole disk or home folder")
        actions.add_parser("list", help="show every root")
        remove = actions.add_parser("remove", help="withdraw a folder; its files stay")
        remove.add_argument("path")
        remove.add_argument("--yes", action="store_true", help="do not ask, even if that opens what it kept shut")
        default = actions.add_parser("default", help="start relative paths in this root")
        default.add_argument("path")
        default.add_argument("--client", metavar="NAME", help="for this client alone, not for all that have the root")
        partial = actions.add_parser("partial-undo", help="let work with no witness run though undo cannot keep all")
        partial.add_argument("path")
        partial.add_argument("state", choices=["on", "off"], help="with off, you are asked first")

    def handle(self, *args: Any, action: str = "", path: str = "", **options: Any) -> None:
        if action == "add":
            self._add(path, options)
        elif action == "list":
            rows = ((root.path, _terms(root)) for root in Root.objects.all())
            self.table(rows, f"There are no roots. `{program.NAME} root add PATH` approves a folder.")
        elif action == "default":
            root, only = roots.named(path), clients.named(options["client"]) if options["client"] else None
            names = ", ".join(client.name for client in roots.make_default(root, only))
            self.say(f"Relative paths start in {root} for: {names}.")
        elif action == "partial-undo":
            root = roots.named(path)
            root.partial_undo = options["state"] == "on"
            root.save(update_fields=["partial_undo"])
            self.say(f"{root} is now: {_terms(root)}.")
        else:
            self._remove(path, asks=not options["yes"] and sys.stdin.isatty())

    def _add(self, path: str, options: dict[str, Any]) -> None:
        if not options["yes"]:
            base.ask_first(Path(roots.absolute(path)), self.say)
        before = reach.measure()
        root = roots.approve(path, read_only=options["read_only"], no_commands=options["no_commands"])
        self.say("\n".join([f"Approved {root} ({_terms(root)}).", *reach.report(before)]))
        if advice := roots.advice_on_remote_clients(root):
            self.say(advice)

    def _remove(self, path: str, *, asks: bool) -> None:
        before = reach.measure()
        if asks:
            with transaction.atomic():  # A trial, which ends before the question so that no lock waits for it.
                roots.remove(roots.named(path))
                opened = reach.report(before, "Removing it would open more")
                transaction.set_rollback(True)
            if opened and not self._agrees(opened):
                self.say("Nothing was removed.")
                return
        roots.remove(root := roots.named(path))
        self.say("\n".join([f"Removed {root}. Its files are untouched.", *reach.report(before)]))
        if advice := roots.advice_on_defaults():
            self.say(advice)

    def _agrees(self, opened: list[str]) -> bool:
        self.say("\n".join([*opened, "Remove it? [y/N]"]))
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def _terms(root: Root) -> str:
    flags = {"no commands": root.no_commands and not root.read_only}
    flags |= {"partial undo": root.partial_undo, "off": not root.enabled, "missing": not os.path.isdir(root.path)}
    flags["but protected, so shut to clients"] = root.enabled and PathAccess(None).hides(root.resolved, is_folder=True)
    return ", ".join(["read-only" if root.read_only else "writable", *(flag for flag, on in flags.items() if on)])
