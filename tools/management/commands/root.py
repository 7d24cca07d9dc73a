import os
from typing import Any

from django.core.management import CommandParser

from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from tools.access import roots
from tools.access.view import Confinement
from tools.models import Root


class Command(BridgeCommand):
    help = "Manage the folders that clients may work in."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="approve a folder")
        add.add_argument("path")
        add.add_argument("--read-only", action="store_true", help="never change anything in it")
        actions.add_parser("list", help="show every root")
        actions.add_parser("remove", help="withdraw a folder; its files stay").add_argument("path")

    def handle(self, *args: Any, action: str = "", path: str = "", **options: Any) -> None:
        if action == "add":
            root = roots.approve(path, read_only=options["read_only"])
            self.say(f"Approved {root} ({_terms(root)}).")
        elif action == "list":
            rows = ((root.path, _terms(root)) for root in Root.objects.all())
            self.table(rows, f"There are no roots. `{program.NAME} root add PATH` approves a folder.")
        else:
            (root := roots.named(path)).delete()
            self.say(f"Removed {root}. Its files are untouched.")


def _terms(root: Root) -> str:
    flags = {"off": not root.enabled, "missing": not os.path.isdir(root.path)}
    flags["but protected, so shut to clients"] = root.enabled and Confinement(None).hides(root.resolved, is_folder=True)
    return ", ".join(["read-only" if root.read_only else "writable", *(flag for flag, on in flags.items() if on)])
