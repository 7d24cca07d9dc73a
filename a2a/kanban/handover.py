"""Quick tasks and epics: work handed to Hermes in a new conversation, where a repeat gets the first task."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from a2a import backends, grants
from a2a.dispatch import epic_approval
from a2a.inputs import default_project, project_for_a_task, read_attachments
from a2a.kanban import boards, lead
from a2a.ledger import attachments, submit
from a2a.ledger.conversations import Holder
from a2a.ledger.queue import FOR_THE_OWNER
from a2a.ledger.states import FINAL, State
from a2a.ledger.submit import Submission
from a2a.models import Epic, Kind, RepeatKey, Task, delegation_settings
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program, text
from identity import peers

EPIC_WINDOW = timedelta(hours=1)


@dataclass(frozen=True)
class _Handover(Submission):
    asked: tuple[str, ...] = ()
    """What the caller asked for. The prompt also holds the owner's settings, which may change before a repeat."""

    @property
    def fingerprint(self) -> str:
        return text.digest(json.dumps([self.kind, *self.asked]))


def quick(
    caller: Caller, text: str, profile: str, project_path: str, key: str, paths: Sequence[str] = (), title: str = ""
) -> tuple[Task, bool]:
    """Give the task, and whether it is an earlier one. `paths` are the files to attach."""
    grants.require_profile(caller, profile)
    grants.require_may_start(caller)
    project = project_for_a_task(caller, project_path) if project_path else ""
    prompt = f"Project path: {project}\nWork in that folder.\n\n{text}" if project else text
    with attachments.staged(read_attachments(caller, paths)) as attached:
        asked = (text.strip(), project, profile, *attached.identity)
        request = _request(caller, Kind.QUICK, prompt, profile, key, asked)
        request = replace(request, title=title, project_path=project, attached=attached)
        request = replace(request, default_project=default_project(caller))
        return _submit(request, ~Q(state__in=FINAL) & Q(cancel_requested=False))


def epic(caller: Caller, text: str, project_path: str, peer: str, key: str) -> tuple[Epic, bool]:
    grants.require_may_start(caller)
    project, profile = project_for_a_task(caller, project_path), delegation_settings().lead_profile
    is_stranger = grants.is_stranger(caller)
    if is_stranger and not grants.is_given(caller, lead.TOOLSET):
        cause = (
            f"An epic needs the owner's yes, and client {caller.name}, which lacks the workbench, cannot ask for it."
        )
        remedy = f"The owner can run `{program.NAME} client set {caller.name} --hermes-tool kanban`."
        raise BridgeError("not_allowed", cause, f"{remedy} The kill switch must be off.", status=403)
    peer_for = partial(peers.context_peer_for, caller, is_stranger=is_stranger)
    route = boards.route(project)
    planned = Epic(
        project_path=project,
        board=route.board,
        board_reason=route.reason,
        context_peer=peer_for(peer) or "",
        mark=f"epic-{secrets.token_hex(8)}",
    )
    lead.require_tools(profile, backends.preferred().name)
    other_peer = "" if planned.context_peer == (peer_for(None) or "") else peer
    request = _request(caller, Kind.EPIC, lead.brief(planned, text), profile, key, (text.strip(), project, other_peer))
    request = replace(request, project_path=project)
    recent = Q(created_at__gte=timezone.now() - EPIC_WINDOW) | ~Q(state__in=FINAL)
    # A cancel that came too late leaves the epic completed, with its cards made.
    abandoned = Q(state__in=(State.FAILED, State.REJECTED, State.CANCELED)) | (
        Q(cancel_requested=True) & ~Q(state=State.COMPLETED)
    )
    if planned.board not in boards.existing():
        # From 0.22 Hermes refuses a card for a board that it lacks. The caller is told if it is still missing.
        with suppress(BridgeError):
            boards.create(planned.board)
    with transaction.atomic():
        task, repeated = _submit(request, recent & ~abandoned)
        if not repeated:
            planned.task = task
            planned.save()
            if epic_approval.ask_if_needed(task):
                task.waiting_for = FOR_THE_OWNER
        return task.epic, repeated


def _request(caller: Caller, kind: Kind, prompt: str, profile: str, key: str, asked: tuple[str, ...]) -> _Handover:
    sender = ("bridge", caller.name)
    return _Handover(Holder.of(caller), prompt, kind, profile=profile, sender=sender, idempotency_key=key, asked=asked)


@transaction.atomic
def _submit(request: _Handover, still_counts: Q) -> tuple[Task, bool]:
    tasks, holder, key = Task.objects.select_related("conversation"), request.holder.name, request.idempotency_key
    if named := submit.replay(request):
        return named, True
    if earlier := tasks.filter(still_counts, holder=holder, fingerprint=request.fingerprint).first():
        if key:
            RepeatKey.objects.create(task=earlier, key=key)
        return earlier, True
    return submit.submit(request)
