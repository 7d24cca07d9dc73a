import os
import time
from typing import Any

from django.core.management import CommandParser

from hermesbridge.errors import BridgeError
from hermesbridge.lib import files, program
from hermesbridge.lib.text import clip
from hermesbridge.management.base import BridgeCommand, add_json, add_limit, local_time
from hermesbridge.storage import data_folder
from tools.commands import owner_output, records
from tools.models import Process
from tools.sandbox import set_aside

STOP_SECONDS = 15


class Command(BridgeCommand):
    help = "List the commands that clients run or have run, show one with its output, or stop one."

    def add_arguments(self, parser: CommandParser) -> None:
        add_json(parser)
        add_limit(parser, 20)
        actions = parser.add_subparsers(dest="action")
        show = actions.add_parser("show", help="show it with the end of its output")
        show.add_argument("id", type=int)
        add_json(show)
        actions.add_parser("stop", help="end it, with all that it started").add_argument("id", type=int)
        restore = actions.add_parser("restore", help="restore a file that was set aside while it ran")
        restore.add_argument("id", type=int)
        restore.add_argument("path", nargs="?", help="the file; without it, they are listed")

    def writes(self, options: dict[str, Any]) -> bool:
        return options["action"] in ("stop", "restore")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["action"] == "show":
            return self._show(_find(options["id"]), options.get("json", False))
        if options["action"] == "stop":
            return self._stop(options["id"])
        if options["action"] == "restore":
            return self._restore(options["id"], options["path"])
        found = sorted({*Process.objects.all()[: options["limit"]], *records.running()}, key=lambda each: -each.pk)
        if options.get("json"):
            return self.say_json([_as_json(process) for process in found])
        rows = ((str(p.pk), local_time(p.started_at), p.client_name, _state(p), clip(p.command, 200)) for p in found)
        return self.table(rows, "No command has been run.")

    def _show(self, process: Process, as_json: bool) -> None:
        output = owner_output.from_the_server(process.pk)
        if as_json:
            return self.say_json(_as_json(process) | {"output": output})
        facts = {
            "Command": process.command,
            "State": _state(process),
            "Client": process.client_name,
            "Task": process.task_id,
            "Folder": process.workdir,
            "Started": local_time(process.started_at),
            "Ended": process.ended_at and local_time(process.ended_at),
        }
        self.table(((f"{label}:", text) for label, text in facts.items() if text), "")
        if output is None:
            return self.say(f"\n{owner_output.NOT_KEPT}")
        return self.say(f"\n{output.rstrip() or 'It has printed nothing.'}")

    def _restore(self, pk: int, given: str | None) -> None:
        if not given:
            return self.table(([path] for path in set_aside.paths(pk)), "Nothing is set aside for that process.")
        folder, name = os.path.split(files.absolute(given))
        path = os.path.join(os.path.realpath(folder), name)
        set_aside.restore(pk, path)
        return self.say(f"Restored {path}.")

    def _stop(self, pk: int) -> None:
        process = _find(pk)
        name = f"{process}, “{clip(process.command.partition(chr(10))[0], 120)}”,"
        if not records.request_stop(pk):
            return self.say(f"{name} had already ended.")
        deadline = time.monotonic() + STOP_SECONDS
        while Process.objects.filter(pk=pk, ended_at=None).exists():
            if not data_folder.running_server():
                records.end_leftover(process)
            elif time.monotonic() > deadline:
                cause = f"{name} has not ended after {STOP_SECONDS} s."
                raise BridgeError("stop_failed", cause, f"`{program.NAME} stop` ends the server and all its commands.")
            time.sleep(0.05)
        return self.say(f"{name} has stopped.")


def _find(pk: int) -> Process:
    process = Process.objects.filter(pk=pk).first()
    if process is None:
        cause, remedy = f"There is no process {clip(str(pk), 30)}.", f"`{program.NAME} processes` lists them."
        raise BridgeError("process_not_found", cause, remedy, status=404)
    return process


def _state(process: Process) -> str:
    return f"{process.state}, at {' '.join(process.urls)}" if process.urls else process.state


def _as_json(process: Process) -> dict[str, Any]:
    return {
        "id": process.pk,
        "client": process.client_name,
        "command": process.command,
        "folder": process.workdir,
        "running": process.ended_at is None,
        "state": process.state,
        "urls": process.urls,
        "sandboxed": process.sandboxed,
        "started_at": process.started_at.isoformat(),
        "ended_at": process.ended_at and process.ended_at.isoformat(),
        "exit_code": process.exit_code,
        "ended_by": process.ended_by or None,
    }
