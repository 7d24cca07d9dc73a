"""Delegation's part of the list of what needs the owner: questions, failed tasks and blocked cards."""

from collections.abc import Iterator
from dataclasses import replace

from django.db.models import QuerySet, Value
from django.db.models.functions import Concat
from django.urls import reverse

from a2a.dispatch import follow_ups
from a2a.kanban import boards
from a2a.kanban.reader import Card
from a2a.ledger import queries
from a2a.ledger.states import State
from a2a.models import Epic, Project, Task
from hermesbridge.dashboard import needs
from hermesbridge.dashboard.needs import Need, Urgency
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest
from hermesbridge.links import PageLink

MAX_CARDS_READ = 200
"""Of each board."""
MAX_EPICS_SEARCHED = 500


@needs.source(Urgency.ASKING)
def questions() -> Iterator[Need]:
    for task in _recent(follow_ups.open_questions()):
        yield replace(_of(task, "Question", task.result), answer_url=reverse("admin:a2a_task_answer", args=[task.pk]))


@needs.source(Urgency.FAILED)
def failed_tasks() -> Iterator[Need]:
    for task in _recent(follow_ups.open_failures()):
        need = _of(task, "Failed", task.error_message or task.result)
        if follow_ups.can_send_again(task):
            need = replace(need, buttons=[PageLink("Send again", reverse("admin:a2a_task_send_again", args=[task.pk]))])
        yield need


@needs.source(Urgency.FAILED)
def tasks_of_unknown_outcome() -> Iterator[Need]:
    # It is dismissed by another key than its id, which is left for the failure that it may turn out to be.
    unknown = queries.for_listing().filter(state=State.OUTCOME_UNKNOWN)
    keyed = unknown.alias(key=Concat(Value("unknown:"), "public_id"))
    for task in _recent(keyed.exclude(key__in=needs.dismissed())):
        text = "The bridge lost touch with Hermes, which may have run it. It is never sent again."
        yield replace(_of(task, "Outcome unknown", text), key=f"unknown:{task.public_id}")


@needs.source(Urgency.ASKING)
def blocked_cards() -> Iterator[Need]:
    cards: list[Card] = []
    for board in boards.existing().values():
        try:
            cards += board.cards("blocked", MAX_CARDS_READ)
        except BridgeError as error:
            page = reverse("admin:a2a_kanbanboard_cards", args=[board.slug])
            key = f"board:{board.slug}"
            if not needs.dismissed().filter(key=key).exists():
                yield Need("Board", f"The blocked cards of {board.slug} are not known", page, error.message, key)
    if not cards:
        return
    dismissed = set(needs.dismissed().filter(key__startswith="card:"))
    epics = dict(Epic.objects.values_list("mark", "pk")[:MAX_EPICS_SEARCHED])
    for card in sorted(cards, key=lambda card: -card.created_at):
        if _key_of(card) not in dismissed:
            yield _of_card(card, next((pk for mark, pk in epics.items() if mark in card.body), None))


def _recent(tasks: QuerySet[Task]) -> QuerySet[Task]:
    listed = tasks.filter(updated_at__gte=needs.since()).exclude(public_id__in=needs.dismissed())
    return listed[: needs.MAX_OF_A_KIND + 1]


def _of(task: Task, label: str, text: str) -> Need:
    return Need(
        label,
        queries.name_of(task),
        reverse("admin:a2a_task_change", args=[task.pk]),
        text,
        key=task.public_id,
        at=task.updated_at,
        client=_asker(task),
        project=task.project_path,
    )


def _asker(task: Task) -> str:
    return str(task.conversation.client or task.holder.capitalize())


def _key_of(card: Card) -> str:
    """A card that blocks again, for another reason, is listed again."""
    return f"card:{digest(repr((card.board, card.id, card.blocked_reason)))}"


def _of_card(card: Card, epic_id: int | None) -> Need:
    page = reverse("admin:a2a_kanbanboard_card", args=[card.board, card.id])
    need = Need("Blocked card", card.title, page, card.blocked_reason or "It gives no reason.", _key_of(card))
    unblock = PageLink("Unblock", reverse("admin:a2a_kanbanboard_unblock", args=[card.board, card.id]))
    need = replace(need, buttons=[unblock])
    if epic := Epic.objects.filter(pk=epic_id or 0).first():
        task = queries.for_listing().get(pk=epic.task_id)
        link = PageLink(queries.name_of(task), reverse("admin:a2a_task_change", args=[task.pk]))
        return replace(need, client=_asker(task), task=link, project=epic.project_path)
    folders = Project.objects.filter(board=card.board).values_list("folder", flat=True)[:3]
    return replace(need, client=f"Board {card.board}", project=", ".join(folders))
