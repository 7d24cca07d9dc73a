"""Tasks: what each is doing, and the owner's buttons to steer, stop, answer and send again."""

import os
from collections.abc import Callable
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import admin, messages
from django.core.cache import cache
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from a2a.admin import steps
from a2a.dispatch import cancellation, corrections, epic_approval, follow_ups
from a2a.kanban import lead
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import ACTIVE, FINAL, IN_FLIGHT, WORDS, State
from a2a.models import Epic, Kind, Task, TaskEvent, Worker
from a2a.task_json import PROGRESS_CHARACTERS, RECOVERY_WARNING
from a2a.task_tools import turns
from hermesbridge.admin.base import RecordAdmin, back
from hermesbridge.admin.lists import ChoiceFilter, named
from hermesbridge.approvals import queue
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import encodable
from hermesbridge.models import Client
from hermesbridge.templatetags.text_filters import briefly
from tools.admin import review

EVENTS_SHOWN = 200
CANCEL_WAIT_SECONDS = 3
UNSENT_SECONDS = 3600
"""A message that was refused is held in memory for so long, and shown again in its box."""
REASON = "By the owner."


class ActivityFilter(admin.SimpleListFilter):
    title = parameter_name = "activity"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("approval", "Waiting for approval"), ("running", "Running"), ("unfinished", "Queued or running")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if self.value() == "approval":
            return queryset.filter(state__in=ACTIVE, approval__isnull=False)
        states = {"running": IN_FLIGHT, "unfinished": ACTIVE}.get(self.value() or "")
        return queryset.filter(state__in=states) if states else queryset


class StateFilter(admin.SimpleListFilter):
    title, parameter_name = "state", "state__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(WORDS.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        return queryset.filter(state=self.value()) if self.value() else queryset


class AskerFilter(admin.SimpleListFilter):
    """Filters tasks by their own indexed column: through its conversation, a client's tasks would all have to be
    sorted.
    """

    title, parameter_name = "who asked", "holder"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        clients = [(f"client:{client.pk}", client.name) for client in Client.objects.all()]
        return [*clients, ("molecule", "Molecule"), ("owner", "The owner")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        return queryset.filter(holder=self.value()) if self.value() else queryset


@admin.register(Task)
class TaskAdmin(RecordAdmin):
    position = 20
    change_form_template = "a2a/task.html"
    list_display = ["short_name", "status", "asked_by", "shown_project", "time", "duration", "tokens"]
    list_filter = [ActivityFilter, StateFilter, ("kind", ChoiceFilter), AskerFilter]
    search_fields = ["public_id", "title", "hermes_id", "conversation__key", "project_path", "files"]
    search_fields += ["result", "error_message"]
    search_help_text = "Searches ids, titles, conversations, projects, files, results and errors. Prompts are not kept."
    actions = ["cancel_selected"]
    fieldsets = [
        (
            None,
            {"fields": ["public_id", "kind", "rights", "conversation", "created_at", "updated_at", "usage_in_words"]},
        ),
        (
            "How it was sent",
            {
                "classes": ["collapse"],
                "fields": [
                    *("backend", "hermes_id", "idempotency_key", "attempts", "next_attempt_at", "held_until"),
                    *("result_source", "cancel_requested", "computation_stopped"),
                ],
            },
        ),
    ]
    help_texts = {
        "conversation": "The conversation that it is a turn of.",
        "created_at": "When it arrived.",
        "updated_at": "When it last changed.",
        "usage_in_words": "The tokens and cost that Hermes reported.",
        "next_attempt_at": "When it will be offered again, if Hermes did not take it.",
        "held_until": "How long later turns wait, if Hermes may still be working on this one.",
        "result_source": "Where the result was found, if it had to be recovered.",
        "cancel_requested": "Whether anyone asked for it to stop.",
        "computation_stopped": "Whether it is certain that nothing runs for it.",
    }

    class Media:
        css = {"all": ["a2a/tasks.css", *review.ReviewMedia.css["all"]]}
        js = review.ReviewMedia.js

    def get_urls(self) -> list[URLPattern]:
        replies = {"steer": self._steer, "answer": self._answer, "send_again": self._send_again}
        view = self.admin_site.admin_view(require_POST(self.reply_view))
        own = [path(f"<int:pk>/{name}/", view, {"act": act}, name=f"a2a_task_{name}") for name, act in replies.items()]
        return [*own, *super().get_urls()]

    def is_live(self, task: Task) -> bool:
        # The files that a task changed are recorded just after it ends.
        return task.state not in FINAL or bool(task.checkpoint) or task.public_id in turns.under_way

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        ends = TaskEvent.objects.filter(task=OuterRef("pk"), name__in=FINAL).values("at")
        tasks: QuerySet[Task] = queries.for_listing().annotate(ended_at=Subquery(ends[:1]))
        return tasks

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Task], search_term: str) -> Any:
        """Look a whole id up, and search every task for any other text."""
        if (named := queryset.filter(public_id=search_term.strip())).exists():
            return named, False
        return super().get_search_results(request, queryset, search_term)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        task: Task = context["original"]
        progress = events.progress_of(task) if task.state in IN_FLIGHT else None
        before = request.GET.get("before", "")
        transcript = queries.transcript_of(task, int(before) if before.isdecimal() and len(before) < 10 else 0)
        context |= {
            "title": queries.name_of(task),
            "subtitle": None,
            "prompt": transcript.prompt if transcript else task.prompt,
            "steps": [steps.shown(line) for line in transcript.steps] if transcript else [],
            "shows_earlier_steps": bool(before),
            "duration": self.duration(task),
            "can_stop": task.state not in FINAL,
            "reply": _reply_for(task),
            "unsent": cache.get(_unsent_key(task), ""),
            "review": None if self.is_live(task) else review.of_change_id(task.change_id),
            "follower": follow_ups.follower_of(task),
            "epic": Epic.objects.filter(task=task).first(),
            "worker": Worker.objects.filter(conversation=task.conversation_id).first(),
            "asked_by": self.asked_by(task),
            "approvals": queue.waiting().filter(links__bridge_task_id=task.public_id),
            "progress": progress and {"tool": progress.tool, "text": progress.text[-PROGRESS_CHARACTERS:]},
            "recovery_warning": task.result_source in transitions.TRANSCRIPTS and RECOVERY_WARNING,
            "events": [(event, _in_words(event.name)) for event in task.events.order_by("-id")[:EVENTS_SHOWN]][::-1],
        }
        return super().render_change_form(request, context, *args, **kwargs)

    def reply_view(self, request: HttpRequest, pk: int, act: Callable[[HttpRequest, Task, str], None]) -> HttpResponse:
        task = get_object_or_404(self.get_queryset(request), pk=pk)
        text = encodable(request.POST.get("message", "")).replace("\r\n", "\n").strip()
        try:
            act(request, task, text)
        except BridgeError as error:
            self.message_user(request, error.message, messages.ERROR)
            cache.set(_unsent_key(task), text, UNSENT_SECONDS)
        else:
            cache.delete(_unsent_key(task))
        return back(request)

    def _steer(self, request: HttpRequest, task: Task, text: str) -> None:
        steered = async_to_sync(corrections.steer)(task, text)
        if steered.delivered is False:
            raise BridgeError("not_allowed", steered.note_for_the_owner, status=409)
        self.message_user(request, steered.note_for_the_owner)

    def _answer(self, request: HttpRequest, task: Task, text: str) -> None:
        following, is_repeat = follow_ups.answer(task, text)
        said = "You had answered already, and only that answer was sent." if is_repeat else "Your answer is sent."
        self._lead_on(request, said, following)

    def _send_again(self, request: HttpRequest, task: Task, text: str) -> None:
        epic = Epic.objects.filter(task=task).first()
        if epic and text and epic_approval.HEADING not in text:  # It was written anew, without the lead's brief.
            text = lead.brief(epic, text)
        following, is_repeat = follow_ups.send_again(task, text)
        self._lead_on(request, "It had been sent again already." if is_repeat else "It is sent again.", following)

    def _lead_on(self, request: HttpRequest, said: str, following: Task) -> None:
        page = reverse("admin:a2a_task_change", args=[following.pk])
        self.message_user(request, format_html('{} <a href="{}">Follow the new task</a>', said, page))

    @admin.action(description="Stop the selected tasks")
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Task]) -> None:
        tasks = list(queryset)
        if len(tasks) == 1:
            task = async_to_sync(cancellation.cancel)(tasks[0], CANCEL_WAIT_SECONDS, REASON)
            self.message_user(request, f"{queries.name_and_id(task)}: {cancellation.explain(task)}")
            return
        unfinished = [task for task in tasks if task.state not in FINAL]
        for task in unfinished:
            transitions.request_cancel(task, REASON)
        names = named([queries.name_and_id(task) for task in unfinished])
        self.message_user(request, f"Asked to stop: {names}." if names else "None of those is unfinished.")

    @admin.display(description="task")
    def short_name(self, task: Task) -> str:
        page = '<span class="cut" title="{0}"><span>{0}</span></span><span class="quiet nowrap">{1}…</span>'
        return format_html(page, queries.name_of(task), task.public_id[:11])

    @admin.display(description="asked by")
    def asked_by(self, task: Task) -> str:
        if task.kind == Kind.MOLECULE:
            return visible.one_line(f"{task.sender_id or 'someone'} on Molecule")
        return str(task.conversation.client or task.holder)

    @admin.display(description="state")
    def status(self, task: Task) -> str:
        return format_html(
            '<span class="state {}" title="{}">{}</span>', task.tone, task.error_code, task.state_in_words
        )

    @admin.display(description="project")
    def shown_project(self, task: Task) -> str:
        folder = visible.one_line(task.project_path)
        return format_html('<span title="{}">{}</span>', folder, os.path.basename(folder))

    @admin.display(description="sent")
    def time(self, task: Task) -> str:
        return format_html('<span class="nowrap">{}</span>', briefly(timezone.localtime(task.created_at)))

    @admin.display(description="took")
    def duration(self, task: Task) -> str:
        """A task that has not ended has none, since a time that ran on would redraw its page at every refresh."""
        ended_at = getattr(task, "ended_at", None)
        if ended_at is None:
            return ""
        minutes, seconds = divmod(max(round((ended_at - task.created_at).total_seconds()), 0), 60)
        if minutes >= 60:
            return f"{minutes // 60} h {minutes % 60} min"
        if minutes:
            return f"{minutes} min {seconds} s"
        return f"{seconds} s"

    @admin.display(description="tokens")
    def tokens(self, task: Task) -> int | None:
        return (task.usage or {}).get("total_tokens")

    @admin.display(description="usage")
    def usage_in_words(self, task: Task) -> str:
        known = (f"{name.replace('_', ' ')}: {v}" for name, v in (task.usage or {}).items() if v is not None)
        return ", ".join(known) or "Hermes has not told."


def _reply_for(task: Task) -> str:
    """Name the view to which the task's page can send a message now, if any."""
    if task.state == State.WORKING and task.backend == "runs" and not task.cancel_requested:
        return "steer"
    if follow_ups.can_answer(task):
        return "answer"
    if follow_ups.can_send_again(task):
        return "send_again"
    return ""


def _unsent_key(task: Task) -> str:
    return f"unsent:{task.public_id}"


def _in_words(event: str) -> str:
    if event in WORDS:
        return WORDS[State(event)]
    return event.replace("_", " ").capitalize()
