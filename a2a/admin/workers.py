from typing import Any

from django.contrib import admin
from django.db.models import Count, FloatField, OuterRef, QuerySet, Subquery, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Lower
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html

from a2a.ledger import queries, transitions
from a2a.ledger.states import ACTIVE, WORDS
from a2a.models import Kind, Task, Worker, delegation_settings
from a2a.workers import lifecycle
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import named
from hermesbridge.lib.text import clip
from tools.admin import review

SHOWN_CHARACTERS = 100_000
RUNS_SHOWN = 50
RUNS_IN_TOTAL = 5000
_LISTED = ("public_id", "client", "state", "runs", "tokens", "cost", "folder", "created_at")


def _spending() -> dict[str, Any]:
    amounts = {"tokens": "usage__total_tokens", "cost": "usage__estimated_cost_usd"}
    return {"runs": Count("pk")} | {name: Sum(Cast(KT(key), FloatField())) for name, key in amounts.items()}


def _tokens(amount: float | None) -> str:
    return f"{amount or 0:,.0f}"


def _dollars(amount: float | None) -> str:
    return f"${amount or 0:,.4f}"


@admin.register(Worker)
class WorkerAdmin(RecordAdmin):
    position = 80
    list_display = _LISTED
    fields = readonly_fields = (*_LISTED, "finished_at", "first_task", "report")
    help_texts = {
        "client": "Who spawned it.",
        "state": "That of its latest run.",
        "runs": "Its first task, and one more for each message that revived it.",
        "tokens": "Over all its runs, as Hermes counted them.",
        "cost": "Over all its runs, by Hermes's estimate.",
        "report": "What its latest run answered, or has printed so far.",
    }
    search_fields = ["public_id__exact"]
    search_help_text = "A worker's id."
    actions = ["stop"]

    Media = review.ReviewMedia

    def is_in_use(self) -> bool:
        return delegation_settings().agents_enabled or Worker.objects.exists()

    def is_live(self, worker: Any) -> bool:
        return worker.state in ACTIVE

    def buttons(self, worker: Any) -> dict[str, str]:
        return {"stop": "Stop this worker"} if self.is_live(worker) else {}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Worker]:
        runs = Task.objects.filter(conversation=OuterRef("conversation"), kind=Kind.WORKER)
        sums = runs.order_by().values("conversation")
        workers: QuerySet[Worker] = Worker.objects.select_related("conversation__client").annotate(
            state=Subquery(runs.order_by("-id").values("state")[:1]),
            **{name: Subquery(sums.annotate(amount=total).values("amount")) for name, total in _spending().items()},
        )
        return workers

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        latest = Task.objects.alias(indexed=Lower("kind")).filter(indexed=Kind.WORKER).values("pk")[:RUNS_IN_TOTAL]
        spent = Task.objects.filter(pk__in=latest).aggregate(**_spending())
        total = {"runs": spent["runs"], "tokens": _tokens(spent["tokens"]), "cost": _dollars(spent["cost"])}
        return super().changelist_view(request, {"total": total, "capped": spent["runs"] == RUNS_IN_TOTAL})

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        worker: Worker = context["original"]
        runs = list(queries.for_listing().filter(conversation=worker.conversation_id, kind=Kind.WORKER)[:RUNS_SHOWN])
        context |= {"title": f"Worker {worker}", "subtitle": None, "runs": runs}
        if not self.is_live(worker):
            change_id = next((run.change_id for run in runs if run.change_id), None)
            context |= {"change_id": change_id, "review": review.of_change_id(change_id)}
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.action(description="Stop the selected workers")
    def stop(self, request: HttpRequest, workers: QuerySet[Worker]) -> None:
        running = list(Task.objects.filter(state__in=ACTIVE, conversation__in=workers.values("conversation")))
        for run in running:
            transitions.request_cancel(run)
        names = named(list(Worker.objects.filter(conversation__in=[run.conversation_id for run in running])))
        self.message_user(request, f"Stopping: {names}." if running else "None of those is running.")

    def client(self, worker: Worker) -> object:
        return worker.conversation.client

    def state(self, worker: Any) -> object:
        return WORDS.get(worker.state)

    def runs(self, worker: Any) -> object:
        return worker.runs

    def tokens(self, worker: Any) -> str:
        return _tokens(worker.tokens)

    @admin.display(description="estimated cost")
    def cost(self, worker: Any) -> str:
        return _dollars(worker.cost)

    @admin.display(description="latest report, or output so far")
    def report(self, worker: Worker) -> str:
        run = worker.conversation.tasks.filter(kind=Kind.WORKER).first()
        if run is None:
            text = ""
        elif run.state in ACTIVE:
            text = lifecycle.output_so_far(run)
        else:
            text = run.result or run.error_message
        return format_html('<pre style="white-space: pre-wrap; margin: 0">{}</pre>', clip(text, SHOWN_CHARACTERS))
