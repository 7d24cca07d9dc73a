"""Submitting an epic: a task in which the lead profile plans cards on its project's board."""

import logging
import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from a2a import backends, grants, task_paths
from a2a.dispatch import epic_approval
from a2a.kanban import boards, lead
from a2a.ledger.conversations import Holder
from a2a.ledger.queue import FOR_THE_OWNER
from a2a.ledger.states import FINAL, State
from a2a.ledger.submit import JobSubmission, submit_job
from a2a.models import Epic, Kind, delegation_settings
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program, redaction
from hermesbridge.lib.text import clip
from identity import peers

logger = logging.getLogger(__name__)

REPEAT_WINDOW = timedelta(hours=1)
TITLE_CHARACTERS = 80


def submit(caller: Caller, text: str, project_path: str, peer: str, key: str) -> tuple[Epic, bool]:
    """Give the epic, and whether it is an earlier one."""
    grants.require_may_start(caller)
    project, profile = task_paths.project_for_a_task(caller, project_path), delegation_settings().lead_profile
    is_stranger = grants.is_stranger(caller)
    if is_stranger and not grants.is_given(caller, lead.TOOLSET):
        cause = (
            f"An epic needs the owner's yes, and client {caller.name}, which lacks the workbench, cannot ask for it."
        )
        remedy = f"The owner can run `{program.NAME} client set {caller.name} --hermes-tool kanban`."
        raise BridgeError("not_allowed", cause, f"{remedy} The kill switch must be off.", status=403)

    route = boards.route(project)
    epic = Epic(
        project_path=project,
        board=route.board,
        board_reason=route.reason,
        context_peer=peers.context_peer_for(caller, peer, is_stranger=is_stranger) or "",
        mark=f"epic-{secrets.token_hex(8)}",
    )
    lead.require_tools(profile, backends.preferred().name)
    own_peer = peers.context_peer_for(caller, None, is_stranger=is_stranger) or ""
    other_peer = "" if epic.context_peer == own_peer else peer
    job = JobSubmission(
        Holder.of(caller),
        lead.brief(epic, text),
        Kind.EPIC,
        profile=profile,
        sender=("bridge", caller.name),
        idempotency_key=key,
        title=_title_of(text),
        project_path=project,
        asked=(text.strip(), project, other_peer),
    )
    _create_if_missing(epic.board)

    with transaction.atomic():
        task, repeated = submit_job(job, _still_counts())
        if not repeated:
            epic.task = task
            epic.save()
            if epic_approval.ask_if_needed(task):
                task.waiting_for = FOR_THE_OWNER
        return task.epic, repeated


def _title_of(text: str) -> str:
    first_line = redaction.command_line(text.strip().partition("\n")[0])
    return clip(" ".join(first_line.lstrip("# ").split()), TITLE_CHARACTERS)


def _create_if_missing(board: str) -> None:
    """From 0.22 Hermes refuses a card for a board that it lacks. The caller is told if it is still missing."""
    if board in boards.existing():
        return
    try:
        boards.create(board)
    except BridgeError as error:
        logger.warning("An epic goes ahead without its board. %s", error.message)


def _still_counts() -> Q:
    """Select the epics for which the same words again are a repeat."""
    recent = Q(created_at__gte=timezone.now() - REPEAT_WINDOW) | ~Q(state__in=FINAL)
    came_to_nothing = Q(state__in=(State.FAILED, State.REJECTED, State.CANCELED))
    # A cancel that came too late leaves the epic completed, with its cards made.
    is_stopping = Q(cancel_requested=True) & ~Q(state=State.COMPLETED)
    return recent & ~(came_to_nothing | is_stopping)
