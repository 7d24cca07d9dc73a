from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from a2a.ledger import conversations, queries
from a2a.models import Conversation
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import ChoiceFilter, named


@admin.register(Conversation)
class ConversationAdmin(RecordAdmin):
    position = 70
    list_display = ["short_name", "held_by", "profile", "backend", "status", "turns", "updated_at"]
    list_filter = [("status", ChoiceFilter), "client", "profile"]
    list_select_related = ["client"]
    search_fields = ["key", "context_id", "session_id"]
    search_help_text = "Searches keys, context ids and Hermes's session ids."
    actions = ["close"]
    fields = ["key", "held_by", "status", "turns", "profile", "backend", "context_id", "session_id", "created_at"]
    help_texts = {
        "held_by": "The client that began it, or Molecule, or you.",
        "turns": "How many of its turns are used. The number leads to its tasks.",
        "created_at": "When its first task arrived.",
    }

    def is_in_use(self) -> bool:
        return Conversation.objects.exists()

    def buttons(self, conversation: Conversation) -> dict[str, str]:
        return {"close": "Close this conversation"} if conversation.status == Conversation.Status.OPEN else {}

    @admin.display(description="conversation")
    def short_name(self, conversation: Conversation) -> str:
        """Call it after its first task, since most keys are made up."""
        first = queries.for_listing().filter(conversation=conversation).order_by("id").first()
        page = '<span class="cut" title="{0}"><span>{0}</span></span><span class="quiet">{1}</span>'
        return format_html(page, queries.name_of(first) if first else "No task is kept", conversation.key)

    @admin.display(description="held by")
    def held_by(self, conversation: Conversation) -> str:
        return str(conversation.client or conversation.holder)

    @admin.display(description="turns")
    def turns(self, conversation: Conversation) -> str:
        tasks = f"{reverse('admin:a2a_task_changelist')}?conversation__id__exact={conversation.pk}"
        return format_html('<a href="{}" title="See the tasks">{}</a>', tasks, conversation.turn_count)

    @admin.action(description="Close, so that the key begins a new conversation")
    def close(self, request: HttpRequest, queryset: QuerySet[Conversation]) -> None:
        names = named(list(queryset.filter(status=Conversation.Status.OPEN)))
        conversations.close(queryset)
        self.message_user(
            request, f"Closed: {names}. Unfinished tasks carry on." if names else "None of those is open."
        )
