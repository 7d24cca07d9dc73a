"""Tasks: what each is doing, and the owner's buttons to cancel, approve and deny."""

from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from a2a.dispatch import cancellation
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import ACTIVE, FINAL, IN_FLIGHT
from a2a.models import Task
from a2a.task_json import PROGRESS_CHARACTERS, RECOVERY_WARNING
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import ChoiceFilter, named
from hermesbridge.approvals import queue
from hermesbridge.models import Client

EVENTS_SHOWN = 200
CANCEL_WAIT_SECONDS = 3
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
    list_display = ["short_name", "status", "asked_by", "kind", "created_at", "tokens"]
    list_filter = [ActivityFilter, "state", ("kind", ChoiceFilter), AskerFilter]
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

    def is_live(self, task: Task) -> bool:
        # The files that a task changed are recorded just after it ends.
        return task.state not in FINAL or bool(task.checkpoint)

    def buttons(self, task: Task) -> dict[str, str]:
        return {} if task.state in FINAL else {"cancel_selected": "Stop this task"}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        return queries.for_listing()

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Task], search_term: str) -> Any:
        """Look a whole id up, and search every task for any other text."""
        if (named := queryset.filter(public_id=search_term.strip())).exists():
            return named, False
        return super().get_search_results(request, queryset, search_term)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        task: Task = context["original"]
        progress = events.progress_of(task) if task.state in IN_FLIGHT else None
        transcript = queries.transcript_of(task)
        context |= {
            "title": queries.name_of(task),
            "subtitle": None,
            "prompt": transcript.prompt if transcript else task.prompt,
            "lines": transcript.steps if transcript else [],
            "asked_by": self.asked_by(task),
            "approvals": queue.waiting().filter(links__bridge_task_id=task.public_id),
            "progress": progress and {"tool": progress.tool, "text": progress.text[-PROGRESS_CHARACTERS:]},
            "recovery_warning": task.result_source in transitions.TRANSCRIPTS and RECOVERY_WARNING,
            "events": list(task.events.order_by("-id")[:EVENTS_SHOWN])[::-1],
        }
        return super().render_change_form(request, context, *args, **kwargs)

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
        return str(task.conversation.client or task.holder)

    @admin.display(description="state")
    def status(self, task: Task) -> str:
        if detail := "waiting for approval" if task.approval else task.error_code:
            return format_html('{}<br><span class="quiet nowrap">{}</span>', task.state, detail)
        return task.state

    @admin.display(description="tokens")
    def tokens(self, task: Task) -> int | None:
        return (task.usage or {}).get("total_tokens")

    @admin.display(description="usage")
    def usage_in_words(self, task: Task) -> str:
        known = (f"{name.replace('_', ' ')}: {v}" for name, v in (task.usage or {}).items() if v is not None)
        return ", ".join(known) or "Hermes has not told."
