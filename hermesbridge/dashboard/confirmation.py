"""Asking the owner before an edit in the admin lets any client reach more, and leading back to the page afterwards.

What the owner has typed meanwhile is held in memory under a ticket, so that no page and no file holds a secret.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.contrib import admin, messages
from django.contrib.admin.options import IS_POPUP_VAR
from django.core.cache import cache
from django.db import transaction
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from hermesbridge import reach
from hermesbridge.gate import restarts
from hermesbridge.lib.text import digest

HOLD_SECONDS = 3600

TICKET = "_agreed"
DECLINED = "_declined"
"""In a form's data, it says that the form is only to be shown again, with what was typed."""


def hold(value: object) -> str:
    """Hold a value for an hour, and give the ticket that a page can carry in its place."""
    ticket = secrets.token_hex(16)
    cache.set(_key(ticket), value, HOLD_SECONDS)
    return ticket


def peek(ticket: str) -> Any:
    """Give the value, or None if it has lapsed or the server has restarted."""
    return cache.get(_key(ticket))


def take(ticket: str) -> Any:
    """Give the value as `peek` does, but only once."""
    value = peek(ticket)
    return value if cache.delete(_key(ticket)) else None


def _key(ticket: str) -> str:
    return f"held:{digest(ticket)}"


def page_to_return_to(request: HttpRequest) -> str:
    """Give the admin page on which a button was pressed, or the dashboard if that is not known."""
    wanted = request.POST.get("next") or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(wanted, request.get_host()):
        return reverse("admin:index")
    page = urlsplit(wanted)._replace(scheme="", netloc="")
    return page.geturl() if page.path.startswith(reverse("admin:index")) else reverse("admin:index")


def back(request: HttpRequest) -> HttpResponse:
    return redirect(page_to_return_to(request))


@dataclass(frozen=True)
class _Confirmation:
    path: str
    form: QueryDict
    opened: list[str]
    origin: str
    has_form: bool


def ask_first(request: HttpRequest, edit: Callable[[], HttpResponse], *, has_form: bool = False) -> HttpResponse:
    """Run a view that edits. If that opens anything, take the edit back and ask; a yes runs the view again.

    A yes covers what was shown and no more. The view must leave its effects outside the database to `on_commit`.
    With `has_form`, a no runs the view again too, and its form must then call `refuse_if_declined`.
    """
    if request.method != "POST":
        return edit()
    agreed, origin = [], page_to_return_to(request)
    if TICKET in request.POST:
        asked: _Confirmation | None = take(request.POST[TICKET])
        if asked is None or asked.path != request.path:
            messages.error(request, "That question was answered already, or has lapsed. Nothing was saved this time.")
            return redirect(origin)
        form = asked.form.copy()
        form["next"] = origin
        if has_form and DECLINED in request.POST:
            messages.info(request, "Nothing is saved yet. Your edits are below, to change or to leave.")
            form[DECLINED] = ""
            request.POST = form  # type: ignore[assignment]
            return edit()
        request.POST, agreed = form, asked.opened  # type: ignore[assignment]
    tools = restarts.tool_lists()
    with transaction.atomic():
        before = reach.measure()
        response = edit()
        opened = reach.growth(before)
        must_ask = not set(opened) <= set(agreed)
        if must_ask:
            transaction.set_rollback(True)
    if must_ask:
        return _ask(request, _Confirmation(request.path, request.POST, opened, origin, has_form))
    if advice := restarts.advice(tools):
        messages.info(request, advice)
    return response


def refuse_if_declined(form: BaseForm) -> None:
    if DECLINED in form.data:
        form.add_error(None, "You said no.")


def _ask(request: HttpRequest, question: _Confirmation) -> HttpResponse:
    list(messages.get_messages(request))  # Reading them drops the "changed successfully" that is no longer true.
    page = {
        "title": "This opens more",
        "question": question,
        "ticket": hold(question),
        "is_popup": IS_POPUP_VAR in request.POST,
        "messages": [],
    }
    return TemplateResponse(request, "admin/opens_more.html", admin.site.each_context(request) | page)
