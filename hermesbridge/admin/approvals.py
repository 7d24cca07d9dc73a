"""What waits for the owner and what has waited, and the buttons that answer."""

from typing import Any

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin, back
from hermesbridge.admin.lists import badge
from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import Choice
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval
from hermesbridge.templatetags.text_filters import in_words

A_WHILE_MINUTES = 30
_TONES = {"waiting": "held", "answering": "held", "approved": "good", "denied": "bad", "unconfirmed": "bad"}


@require_POST
def answer_view(request: HttpRequest, **_: object) -> HttpResponse:
    """Take `approval_id` and `choice`, and say what came of that answer."""
    choice, minutes = request.POST.get("choice", ""), None
    if choice == "a-while":
        choice, minutes = Choice.ONCE, A_WHILE_MINUTES
    if choice not in Choice.values:
        raise Http404
    try:
        answered = queue.answer(request.POST.get("approval_id", ""), Choice(choice), queue.IN_ADMIN, minutes)
        messages.success(request, queue.outcome(answered))
    except BridgeError as error:
        if earlier := _answered_so(request.POST.get("approval_id", ""), choice):
            messages.info(request, f"It was answered already. {queue.outcome(earlier)}")
        else:
            messages.error(request, error.message)
    return back(request)


def _answered_so(approval_id: str, choice: str) -> Approval | None:
    ended = (Approval.State.APPROVED, Approval.State.DENIED)
    return Approval.objects.filter(public_id=approval_id, choice=choice, state__in=ended).first()


@admin.register(Approval)
class ApprovalAdmin(RecordAdmin):
    """The list has no action, so that nothing is approved unread."""

    position = 10
    change_form_template = "approvals/page.html"
    list_display = ["asked_at", "status", "short_subject", "caller"]
    list_filter = ["state", "client"]
    search_fields = ["public_id", "client", "command", "folder", "task"]
    search_help_text = "Searches ids, clients, commands, folders and tasks."
    fields = ["asked_at", "ended_at"]
    help_texts = {"asked_at": "When it joined the queue.", "ended_at": "When it was answered, lapsed or was withdrawn."}

    def get_urls(self) -> list[URLPattern]:
        answer = self.admin_site.admin_view(answer_view)
        return [path("answer/", answer, name="hermesbridge_approval_answer"), *super().get_urls()]

    def is_live(self, approval: Approval) -> bool:
        return approval.is_open

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        context |= {"title": "Approval", "links": links.pages_of(context["original"].links)}
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description="state")
    def status(self, approval: Approval) -> str:
        return badge(in_words(approval.current_state), _TONES.get(approval.current_state, "idle"))

    @admin.display(description="client")
    def caller(self, approval: Approval) -> str:
        return format_html('<span class="nowrap" title="{}">{}</span>', approval.client, clip(approval.client, 20))

    @admin.display(description="command")
    def short_subject(self, approval: Approval) -> str:
        return format_html('<span title="{0}">{0}</span>', visible.one_line(clip(approval.command, 300)))
