import time
from typing import Any

from asgiref.sync import async_to_sync
from django.core.management import CommandParser

from a2a.dispatch import cancellation, corrections
from a2a.ledger import queries, transitions
from a2a.ledger.states import FINAL, UNFINISHED
from a2a.models import Task
from a2a.task_json import LISTED_RESULT_CHARACTERS, events_json, task_json
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.management.base import BridgeCommand, add_json, add_limit, local_time
from hermesbridge.storage import config_cache, data_folder

CANCEL_SECONDS = 10
REASON = "The owner cancelled it in the terminal."


class Command(BridgeCommand):
    help = "List what Hermes was asked to do, or show, steer or cancel one task."

    def add_arguments(self, parser: CommandParser) -> None:
        add_json(parser)
        add_limit(parser, 20)
        actions = parser.add_subparsers(dest="action")
        show = actions.add_parser("show", help="show a task with its timeline and result")
        add_json(show)
        steer = actions.add_parser("steer", help="correct it while Hermes works on it")
        for action in (
            show,
            steer,
            actions.add_parser("cancel", help="ask Hermes to stop it; what is done stays done"),
        ):
            action.add_argument("id", help="a task's id, or enough of its start")
        steer.add_argument("text", help="the correction")

    def writes(self, options: dict[str, Any]) -> bool:
        return options["action"] in ("cancel", "steer")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["action"] == "cancel":
            self._cancel(_find(options["id"]))
        elif options["action"] == "steer":
            self._steer(_find(options["id"]), encodable(options["text"].strip()))
        elif options["action"] == "show":
            self._show(_find(options["id"]), options.get("json", False))
        else:
            self._list(options["limit"], options.get("json", False))

    def _list(self, limit: int, as_json: bool) -> None:
        """List the newest, and any older one that is unfinished."""
        everything = Task.objects.select_related("conversation__client")
        found = queries.newest(everything, limit, LISTED_RESULT_CHARACTERS + 1)
        older = everything.filter(state__in=UNFINISHED, pk__lt=found[-1].pk) if found else everything.none()
        found += queries.newest(older, limit, LISTED_RESULT_CHARACTERS + 1)
        if as_json:
            return self.say_json([_as_json(task, LISTED_RESULT_CHARACTERS) for task in found])
        rows = ((t.public_id, local_time(t.created_at), _asker(t), t.kind, _state(t), _title(t)) for t in found)
        return self.table(rows, "There are no tasks.")

    def _show(self, task: Task, as_json: bool) -> None:
        shown = _as_json(task, len(task.result)) | {"events": events_json(task)}
        if as_json:
            return self.say_json(shown)
        facts = {
            "Task": task.public_id,
            "Title": task.title,
            "State": _state(task),
            "Asked by": f"{_asker(task)} ({task.kind})",
            "Conversation": task.conversation.key,
            "Project": task.project_path,
            "Attached": ", ".join(file["name"] for file in task.attachments),
            "Waits for": shown.get("waiting_for"),
            "Error": task.error_message,
            "Approval": task.approval and f"`{program.NAME} approvals` shows {task.approval['approval_id']}.",
            "Warning": " ".join(text for name, text in shown.items() if name.endswith("_warning")),
            "Change": task.change_id and f"`{program.NAME} changes show {task.change_id}` shows the diff.",
            "Files note": task.files_note,
        }
        self.table(((f"{label}:", text) for label, text in facts.items() if text), "")
        lists: dict[str, list[tuple[str, ...]]] = {
            "Steps": [("", step["state"], step["tool"], step["preview"]) for step in shown["steps"]],
            "Corrections": [("", each["state"], each.get("message", "")) for each in task.corrections],
            "Files": [("", file["action"], file["path"]) for file in task.files],
        }
        for heading, rows in lists.items():
            if rows:
                self.say(f"\n{heading}:")
                self.table(rows, "")
        self.say("\nTimeline:")
        events = reversed(task.events.order_by("-id")[:100])
        self.table((("", local_time(event.at), event.name, event.detail) for event in events), "  Nothing yet.")
        return self.say(f"\nResult:\n{task.result}") if task.result else None

    def _steer(self, task: Task, text: str) -> None:
        steered = async_to_sync(corrections.steer)(task, text)
        if steered.delivered is False:
            raise BridgeError("not_allowed", f"{task}: {steered.note_for_the_owner}", status=409)
        self.say(f"{task}: {steered.note_for_the_owner}")

    def _cancel(self, task: Task) -> None:
        if task.state in FINAL:
            return self.say(f"{task}: it had already ended, as {task.state}.")
        transitions.request_cancel(task, REASON)
        config_cache.poke()
        deadline = time.monotonic() + CANCEL_SECONDS
        task = queries.fresh(task)
        while task.state not in FINAL and time.monotonic() < deadline:
            if not data_folder.running_server():
                return self.say(f"{task}: no server runs. The next one will ask Hermes to stop it.")
            time.sleep(0.1)
            task = queries.fresh(task)
        return self.say(f"{task}: {cancellation.explain(task)}")


def _find(given: str) -> Task:
    start = encodable(given.strip().removesuffix("…"))
    # A range, since SQLite would read the whole table for LIKE.
    tasks = Task.objects.filter(public_id__gte=start, public_id__lt=start + "~").select_related("conversation__client")
    found = list(tasks.order_by()[:2]) if len(start) > len("bt-") else []
    if len(found) != 1:
        cause = f"{'Several tasks begin with' if found else 'There is no task'} {clip(given, 80)!r}."
        raise BridgeError("task_not_found", cause, f"`{program.NAME} tasks` lists them.", status=404)
    return found[0]


def _as_json(task: Task, result_characters: int) -> dict[str, Any]:
    return {"id": task.public_id, "client": _asker(task), "kind": task.kind} | task_json(task, page=result_characters)


def _asker(task: Task) -> str:
    return str(task.conversation.client or task.holder)


def _title(task: Task) -> str:
    return clip(queries.name_of(task), 60)


def _state(task: Task) -> str:
    unfinished = task.state not in FINAL
    if task.cancel_requested and unfinished:
        return f"{task.state} (stopping)"
    if task.approval:
        return f"{task.state} (waiting for approval)"
    if task.error_code:
        return f"{task.state} ({task.error_code})"
    return task.state
