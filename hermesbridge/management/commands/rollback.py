from contextlib import nullcontext
from typing import Any

from django.core.management import CommandParser

from hermesbridge.connect import rollback
from hermesbridge.connect.targets import TARGETS
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Show how `connect` would be undone; with --apply, undo it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("target", nargs="?", choices=list(TARGETS), type=str.lower, help="undo only this one")
        parser.add_argument("--apply", action="store_true", help="carry the plan out")
        parser.add_argument(
            "--include-gateway-service", action="store_true", help="also uninstall the service of Hermes's gateway"
        )

    def writes(self, options: dict[str, Any]) -> bool:
        return bool(options["apply"]) and data_folder.database().exists()

    def handle(self, *args: Any, apply: bool = False, include_gateway_service: bool = False, **options: Any) -> None:
        target = options["target"]
        if include_gateway_service and target not in (None, "hermes"):
            raise BridgeError("invalid_flag", "--include-gateway-service is only for Hermes.", "Leave it out.")
        with data_folder.lock("connect") if apply and data_folder.database().exists() else nullcontext():
            plan = rollback.prepare(target)
            lines = plan.describe_files()
            lines += [f"client {client}: revoke it" for client in plan.clients]
            if include_gateway_service:
                lines.append("the gateway's service: run `hermes gateway uninstall`")
            self.say("\n  ".join(["The plan:", *lines]) if lines or plan.problems else "There is nothing to undo.")
            problems = rollback.carry_out(plan) if apply else plan.problems
        service_too = "" if include_gateway_service else ", and the gateway's service"
        self.say(f"Kept: the data folder {data_folder.path()}, Hermes's transcripts{service_too}.")
        if not apply:
            for problem in problems:
                self.say(f"Cannot be undone yet: {problem}")
            words = [target, "--apply"] if target else ["--apply"]
            if include_gateway_service:
                words.append("--include-gateway-service")
            return self.say(f"Nothing was changed. `{program.NAME} rollback {' '.join(words)}` carries this out.")
        if include_gateway_service:
            try:
                self.say(rollback.remove_service())
            except BridgeError as error:
                problems.append(error.message)
        if data_folder.running_server() and target in (None, "hermes"):
            self.say(f"The server still runs, and may hold an older add-on's port. `{program.NAME} stop` ends it.")
        for name in dict.fromkeys(each.target for each in plan.record.registrations):
            self.say(TARGETS[name].restart)
        if problems:
            raise BridgeError("rollback_incomplete", "\n".join([*problems, "Everything else was undone."]))
        return self.say("Done.")
