from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from a2a.kanban import boards, cards
from a2a.kanban.reader import STATUSES, BoardDatabase, Card
from a2a.ledger import queries
from a2a.models import Epic, KanbanBoard, Project
from hermesbridge import links
from hermesbridge.admin.base import ModelAdmin, RecordAdmin, back
from hermesbridge.dashboard.menu import Section
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

CARDS_IN_A_COLUMN = 50
EPICS_LOOKED_AT = 500
_ALWAYS_SHOWN = ("todo", "ready", "running", "blocked", "done")
_PAGES = "admin/a2a/kanbanboard"


class _KanbanPage(ModelAdmin):
    section = Section.KANBAN

    def is_in_use(self) -> bool:
        return Project.objects.exists() or Epic.objects.exists()


@admin.register(Project)
class ProjectAdmin(_KanbanPage):
    position = 30
    list_display = ["folder", "board", "in_hermes"]
    search_fields = ["folder", "board"]

    @admin.display(description="in Hermes")
    def in_hermes(self, project: Project) -> str:
        if project.board in boards.existing():
            return format_html('<a href="{}">See its cards</a>', _board_url(project.board))
        return format_html('Missing. <a href="{}">Create it</a>', reverse("admin:a2a_kanbanboard_changelist"))


@admin.register(Epic)
class EpicAdmin(_KanbanPage, RecordAdmin):
    position = 10
    list_display = ["name", "planning", "project_path", "its_board", "context_peer", "sent"]
    list_select_related = ["task__conversation"]
    fields = readonly_fields = (
        "its_task",
        "planning",
        "sent",
        "project_path",
        "its_board",
        "board_reason",
        "context_peer",
        "its_cards",
    )
    help_texts = {
        "its_task": "The lead's planning turn.",
        "its_board": "Where its cards belong.",
        "planning": "The state of the planning turn. The cards have states of their own.",
        "sent": "When the client handed it over.",
        "its_cards": "The cards that the lead made for it, read from Hermes's boards.",
    }

    class Media:
        css = {"all": ["a2a/kanban.css"]}

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        context |= {"title": queries.name_of(context["original"].task), "subtitle": None}
        return super().render_change_form(request, context, *args, **kwargs)

    def is_live(self, epic: Epic) -> bool:
        return True

    @admin.display(description="epic")
    def name(self, epic: Epic) -> str:
        page = '{}<br><span class="quiet nowrap">{}…</span>'
        return format_html(page, queries.name_of(epic.task), epic.task.public_id[:11])

    def planning(self, epic: Epic) -> str:
        return epic.task.state_in_words

    @admin.display(description="task")
    def its_task(self, epic: Epic) -> str:
        return links.to_task(epic.task.public_id)

    @admin.display(description="board")
    def its_board(self, epic: Epic) -> str:
        if epic.board not in boards.existing():
            return f"{epic.board}, which Hermes does not have"
        return format_html('<a href="{}">{}</a>', _board_url(epic.board), epic.board)

    def sent(self, epic: Epic) -> str:
        return date_format(timezone.localtime(epic.task.created_at), "DATETIME_FORMAT")

    @admin.display(description="cards")
    def its_cards(self, epic: Epic) -> str:
        linked = cards.linked_to(epic)
        shown = [cards.card_json(card, epic) for card in linked.cards]
        problems = [error.message for error in linked.unreadable.values()]
        return render_to_string(f"{_PAGES}/cards.html", {"cards": shown, "problems": problems})


@admin.register(KanbanBoard)
class KanbanBoardAdmin(_KanbanPage, RecordAdmin):
    position = 20

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("", guarded(self.every_board), name="a2a_kanbanboard_changelist"),
            path("<slug:slug>/", guarded(self.one_board), name="a2a_kanbanboard_cards"),
            path(
                "<slug:slug>/<path:card_id>/unblock/",
                guarded(require_POST(self.unblock)),
                name="a2a_kanbanboard_unblock",
            ),
            path("<slug:slug>/<path:card_id>/", guarded(self.one_card), name="a2a_kanbanboard_card"),
        ]

    def every_board(self, request: HttpRequest) -> HttpResponse:
        if request.method == "POST":
            return self._create(request, request.POST.get("slug", "").strip().lower())
        existing, projects = boards.existing(), list(Project.objects.all())
        rows = [
            {"slug": slug, "projects": [project for project in projects if project.board == slug]}
            | (_counted(existing[slug]) if slug in existing else {"missing": True})
            for slug in dict.fromkeys([*existing, *(project.board for project in projects)])
        ]
        return self._page(request, "list.html", title="Kanban boards", rows=rows)

    def one_board(self, request: HttpRequest, slug: str) -> HttpResponse:
        if not (board := boards.existing().get(slug)):
            raise Http404
        try:
            shown: dict[str, Any] = {"columns": _columns(board)}
        except BridgeError as error:
            shown = {"problem": error.message}
        return self._page(request, "board.html", title=f"Board {slug}", slug=slug, **shown)

    def one_card(self, request: HttpRequest, slug: str, card_id: str) -> HttpResponse:
        board = boards.existing().get(slug)
        try:
            card = board and board.card(card_id)
        except BridgeError as error:
            return self._page(request, "board.html", title=f"Board {slug}", slug=slug, problem=error.message)
        if not card:
            raise Http404
        epic = _epic_of(card, list(Epic.objects.all()[:EPICS_LOOKED_AT]))
        shown = {"card": card, "epic": epic, "epic_name": epic and queries.name_of(epic.task)}
        shown["flags"] = cards.card_json(card, epic)["flags"]
        return self._page(request, "one_card.html", title=clip(card.title, 200), slug=slug, **shown)

    def unblock(self, request: HttpRequest, slug: str, card_id: str) -> HttpResponse:
        if not request.user.has_perm("a2a.change_kanbanboard"):
            raise PermissionDenied
        try:
            was_blocked = boards.unblock(slug, card_id)
        except BridgeError as error:
            messages.error(request, error.message)
        else:
            messages.success(request, "The card is unblocked." if was_blocked else "The card is no longer blocked.")
        return back(request)

    def _create(self, request: HttpRequest, slug: str) -> HttpResponse:
        if not request.user.has_perm("a2a.add_kanbanboard"):
            raise PermissionDenied
        try:
            boards.create(slug)
            messages.success(request, f"Hermes has board {slug} now.")
        except BridgeError as error:
            messages.error(request, error.message)
        return redirect("admin:a2a_kanbanboard_changelist")

    def _page(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return render(request, f"{_PAGES}/{template}", self.admin_site.each_context(request) | context)


def _board_url(slug: str) -> str:
    return reverse("admin:a2a_kanbanboard_cards", args=[slug])


def _counted(board: BoardDatabase) -> dict[str, Any]:
    try:
        return {"counts": list(board.counts().items())}
    except BridgeError as error:
        return {"problem": error.message}


def _epic_of(card: Card, epics: list[Epic]) -> Epic | None:
    return next((epic for epic in epics if epic.mark in card.body), None)


def _columns(board: BoardDatabase) -> list[dict[str, Any]]:
    counts, columns = board.counts(), []
    epics = list(Epic.objects.only("mark", "board", "context_peer")[:EPICS_LOOKED_AT])
    for status in dict.fromkeys([*STATUSES, *counts]):
        if status == "archived":
            continue
        if status in counts or status in _ALWAYS_SHOWN:
            shown = [cards.card_json(card, _epic_of(card, epics)) for card in board.cards(status, CARDS_IN_A_COLUMN)]
            count = counts.get(status, 0)
            columns.append({"status": status, "count": count, "cards": shown, "more": max(count - len(shown), 0)})
    return columns
