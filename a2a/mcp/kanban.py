"""Handing Hermes a quick task or an epic, and following the cards that come of it."""

from typing import Annotated, Any

from django.db.models import Q
from pydantic import BeforeValidator, Field

from a2a import grants, task_paths
from a2a.kanban import boards, cards, epics
from a2a.kanban.reader import Status
from a2a.ledger import attachments, queries, submit
from a2a.ledger.conversations import Holder
from a2a.ledger.states import FINAL
from a2a.ledger.submit import MAX_MESSAGE_CHARACTERS
from a2a.mcp.chat import Attachments, Title
from a2a.models import Epic, Kind
from a2a.task_json import task_json
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() or None if isinstance(value, str) else value)
Slug = Annotated[Annotated[Text, Field(max_length=64)] | None, _ANY_CASE]


class _ProjectArguments(Arguments):
    project_path: str = ""

    def subject(self) -> str:
        return self.project_path


class QuickArguments(_ProjectArguments):
    task: str = Field(max_length=MAX_MESSAGE_CHARACTERS, pattern=r"\S")
    profile: str = Field("default", max_length=64)
    attachments: Attachments = Field(default_factory=list)
    title: Title = ""
    idempotency_key: Text = Field("", max_length=256)

    error_codes = {
        "task": "invalid_message",
        "task.string_too_long": "message_too_large",
        "profile": "unsupported_profile",
    }


@tool("Start a quick task", Group.DELEGATE, Effect.DESTROYS, open_world=True, check=grants.require_delegation)
def quick_task(caller: Caller, arguments: QuickArguments) -> dict[str, Any]:
    """Give Hermes one self-contained job. Returns a task_id at once, for hermes_task_wait."""
    grants.require_profile(caller, arguments.profile)
    grants.require_may_start(caller)
    prompt, project = arguments.task, ""
    if arguments.project_path:
        project = task_paths.project_for_a_task(caller, arguments.project_path)
        prompt = f"Project path: {project}\nWork in that folder.\n\n{prompt}"
    with attachments.staged(task_paths.read_attachments(caller, arguments.attachments)) as attached:
        job = submit.JobSubmission(
            Holder.of(caller),
            prompt,
            Kind.QUICK,
            profile=arguments.profile,
            sender=("bridge", caller.name),
            idempotency_key=arguments.idempotency_key,
            title=arguments.title,
            project_path=project,
            default_project=task_paths.default_project(caller),
            attached=attached,
            asked=(arguments.task.strip(), project, arguments.profile, *attached.identity),
        )
        task, repeated = submit.submit_job(job, still_counts=~Q(state__in=FINAL) & Q(cancel_requested=False))
    return task_json(task) | ({"deduplicated": True} if repeated else {})


class EpicArguments(_ProjectArguments):
    epic: str = Field(max_length=MAX_MESSAGE_CHARACTERS, pattern=r"\S")
    context_peer: Text = Field("", max_length=256)
    idempotency_key: Text = Field("", max_length=256)

    error_codes = {"epic": "invalid_message", "epic.string_too_long": "message_too_large"}
    # Required, but checked later, where the refusal can name the client's roots.
    model_config = {"json_schema_extra": {"required": ["epic", "project_path"]}}


@tool("Delegate an epic", Group.DELEGATE, Effect.DESTROYS, open_world=True, check=grants.require_delegation)
def lead_delegate(caller: Caller, arguments: EpicArguments) -> dict[str, Any]:
    """Have Hermes plan a large job as kanban cards, and do them. project_path is the
    project's folder and picks the board: never guess it. Returns a task_id at once, for lead_task_status."""
    given = arguments
    epic, repeated = epics.submit(caller, given.epic, given.project_path, given.context_peer, given.idempotency_key)
    shown = task_json(epic.task) | _epic_json(epic) | ({"deduplicated": True} if repeated else {})
    now = boards.route(epic.project_path).board if repeated else epic.board
    if now != epic.board:
        shown["board_reason"] = f"It was sent before its folder was mapped to board {now}."
        shown["warnings"] = [f"This is the earlier epic. To plan it on board {now}, send it in other words."]
    elif epic.board not in boards.existing():
        remedy = f"The owner can run `hermes kanban boards create {epic.board}`."
        shown["warnings"] = [f"Hermes has no board {epic.board} yet, and may refuse the cards. {remedy}"]
    return shown


class StatusArguments(Arguments):
    task_id: str = Field(min_length=1, max_length=256)
    board: Slug = None

    def subject(self) -> str:
        return self.task_id


@tool("Check an epic or card", Group.DELEGATE, Effect.READS, check=grants.require_delegation, pool=pools.slow)
def lead_task_status(caller: Caller, arguments: StatusArguments) -> dict[str, Any]:
    """A task with its cards, or one card (t_...). An epic's state is that of its planning; the cards show the work."""
    if arguments.task_id.startswith("t_"):
        return cards.one_card(caller, arguments.task_id, arguments.board or "")
    task = queries.find(Holder.of(caller), arguments.task_id)
    if epic := Epic.objects.select_related("task__conversation").filter(task=task).first():
        return task_json(task) | _epic_json(epic) | cards.epic_cards(caller, epic)
    return task_json(task) | {"cards": []}


class ViewArguments(_ProjectArguments):
    board: Slug = None
    status: Annotated[Status | None, _ANY_CASE] = None
    limit: int = Field(30, ge=1, le=200)

    def subject(self) -> str:
        return self.board or self.project_path


@tool("View kanban boards", Group.DELEGATE, Effect.READS, check=grants.require_delegation, pool=pools.slow)
def kanban_view(caller: Caller, arguments: ViewArguments) -> dict[str, Any]:
    """List Hermes's kanban boards, or their newest cards. Cards are chosen by board, project or status."""
    if not any((arguments.board, arguments.project_path, arguments.status)):
        return cards.overview(caller)
    project = task_paths.project_folder(caller, arguments.project_path) if arguments.project_path else ""
    return cards.listing(caller, arguments.board or "", project, arguments.status or "", arguments.limit)


def _epic_json(epic: Epic) -> dict[str, Any]:
    return {
        "project_path": epic.project_path,
        "board": epic.board,
        "board_reason": epic.board_reason,
        "context_peer": epic.context_peer or None,
    }
