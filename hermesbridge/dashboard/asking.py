"""Asking the owner before an edit lets any client reach more."""

from collections.abc import Callable
from dataclasses import dataclass

from django.contrib import admin, messages
from django.contrib.admin.options import IS_POPUP_VAR
from django.db import transaction
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from hermesbridge import reach
from hermesbridge.dashboard import held, returning
from hermesbridge.gate import restarts

TICKET = "_agreed"


@dataclass(frozen=True)
class _Question:
    path: str
    form: QueryDict
    opened: list[str]
    origin: str


def first(request: HttpRequest, edit: Callable[[], HttpResponse]) -> HttpResponse:
    """Run a view that edits. If that opens anything, take the edit back and ask; a yes runs the view again.

    A yes covers what was shown and no more. The view must leave its effects outside the database to `on_commit`.
    """
    if request.method != "POST":
        return edit()
    agreed, origin = [], returning.origin(request)
    if TICKET in request.POST:
        asked: _Question | None = held.take(request.POST[TICKET])
        if asked is None or asked.path != request.path:
            messages.error(request, "That question was answered already, or has lapsed. Nothing was saved this time.")
            return redirect(origin)
        form = asked.form.copy()
        form["next"] = origin
        request.POST, agreed = form, asked.opened  # type: ignore[assignment]
    tools = restarts.tool_lists()
    with transaction.atomic():
        before = reach.measure()
        response = edit()
        opened = reach.growth(before)
        if must_ask := not set(opened) <= set(agreed):
            transaction.set_rollback(True)
    if must_ask:
        return _ask(request, _Question(request.path, request.POST, opened, origin))
    if advice := restarts.advice(tools):
        messages.info(request, advice)
    return response


def _ask(request: HttpRequest, question: _Question) -> HttpResponse:
    list(messages.get_messages(request))  # Reading them drops the "changed successfully" that is no longer true.
    page = {
        "title": "This opens more",
        "question": question,
        "ticket": held.keep(question),
        "is_popup": IS_POPUP_VAR in request.POST,
        "messages": [],
    }
    return TemplateResponse(request, "admin/opens_more.html", admin.site.each_context(request) | page)
