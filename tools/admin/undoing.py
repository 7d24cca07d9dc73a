"""The page that reviews many changes, and the preview that every undo of chosen files goes through."""

import os
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils import timezone

from hermesbridge.admin.lists import named
from hermesbridge.dashboard import confirmation
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip, encodable
from tools.admin import review as shown
from tools.changes import checkpoints, review, states, timeline
from tools.changes.review import Scope
from tools.models import Change
from tools.undo import undo
from tools.undo.undo_plan import UndoPlan, UndoRequest

MAX_LISTED = 200
PERIODS = {
    "hour": "The last hour",
    "today": "Today",
    "day": "The last 24 hours",
    "week": "The last 7 days",
    "all": "All that is kept",
    "custom": "Since…",
}
_LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7)}
_NARROWING = ("project", "client", "task")


class ReviewForm(forms.Form):
    project = forms.CharField(required=False, max_length=4096, widget=forms.Select)
    client = forms.CharField(required=False, max_length=64, widget=forms.Select)
    task = forms.CharField(required=False, max_length=40, widget=forms.Select)
    period = forms.ChoiceField(label="Time", choices=PERIODS)
    since = forms.DateTimeField(
        required=False, widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")
    )

    def __init__(self, given: dict[str, str]) -> None:
        """It offers what the latest changes name, and whatever was asked for."""
        period = "day"
        if given.get("task"):
            period = "all"
        if given.get("since"):
            period = "custom"
        super().__init__({"period": period} | given, label_suffix="")
        latest = list(timeline.of_known_cause(Change.objects.only("project", "client_name", "task_id"))[:500])
        wholes = Change.objects.filter(cause_id__in={change.task_id for change in latest if change.task_id})
        titles = dict(wholes.filter(pk__gte=latest[-1].pk if latest else 0).values_list("task_id", "label"))
        self._offer(
            "project", "Every project", {change.main_project: _folder(change.main_project) for change in latest}
        )
        self._offer("client", "Anyone", {change.client_name: change.client_name for change in latest})
        self._offer("task", "Any task, or none", {change.task_id: titles.get(change.task_id, "") for change in latest})

    def _offer(self, name: str, anything: str, labels: dict[str, str]) -> None:
        labels.setdefault(self.data.get(name, ""), "")
        choices = [(value, visible.one_line(clip(label or value, 80))) for value, label in labels.items() if value]
        self.fields[name].widget.choices = [("", anything), *choices]

    @property
    def moment(self) -> datetime | None:
        period = self.cleaned_data["period"]
        if period in _LENGTHS:
            return timezone.now() - _LENGTHS[period]
        if period == "today":
            return timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
        return self.cleaned_data["since"] if period == "custom" else None


def review_page(request: HttpRequest, page: dict[str, Any]) -> HttpResponse:
    checkpoints.close_overdue_now()
    form = ReviewForm(request.GET.dict())
    page |= {"title": "Review", "form": form}
    if form.is_valid():
        project, client, task = (form.cleaned_data[name] for name in _NARROWING)
        page["beginning"] = beginning = review.beginning(form.moment, client=client, task=task, folder=project)
        if beginning.first:
            page |= _reviewed(Scope(beginning.first, True, client, task, project))
    return TemplateResponse(request, "tools/review/page.html", page | {"most_changes": review.MAX_CHANGES})


def _reviewed(scope: Scope) -> dict[str, Any]:
    narrowing = zip(_NARROWING, (scope.folder, scope.client, scope.task), strict=True)
    query = {name: value for name, value in narrowing if value}
    changes = [change for change in scope.changes if not change.parts]
    return {
        "review": shown.of_scope(scope, reverse("admin:tools_change_undo_since", args=[scope.first.pk], query=query)),
        "changes": changes[:MAX_LISTED],
        "change_count": len(changes),
        "is_unwitnessed": not all(change.witnessed for change in changes),
        "noted": [change for change in changes if change.note or change.flag][:MAX_LISTED],
    }


def preview_page(request: HttpRequest, page: dict[str, Any], pk: int, since: bool) -> HttpResponse:
    """Show what an undo would do, and do it if that is still so. A review posts its ticked files here first."""
    change = get_object_or_404(Change, pk=pk)
    project, client, task = (request.GET.get(name, "").strip() for name in _NARROWING)
    scope = Scope(change, since, client, task, project)
    if "files" in request.POST:
        query = request.GET.copy()
        query["ticked"] = confirmation.hold(request.POST["files"].split())
        return redirect(f"{request.path}?{query.urlencode()}")
    verb = "Undo" if since else change.undo_verb
    page |= {"title": f"{verb} change {pk}{' and all after it' if since else ''}", "verb": verb, "change": change}
    if "ticked" in request.GET:
        page["title"] = "Take back the ticked files"
    try:
        wanted = _request_for(scope, request.GET.get("ticked"))
        if request.method == "POST":
            return _carry_out(request, wanted)
        page |= _preview(undo.preview(wanted), wanted, scope, request.get_full_path())
    except BridgeError as error:
        if request.method != "POST":
            page["refusal"] = error.message
        elif earlier := undo.done_under(request.POST.get("seal", "")):
            messages.success(request, "This was done already, and here is what it did.")
            return redirect("admin:tools_change_change", earlier.pk)
        else:
            messages.error(request, visible.one_line(error.message))
            return redirect(request.get_full_path())
    return TemplateResponse(request, "admin/tools/change/undo.html", page)


def _request_for(scope: Scope, ticket: str | None) -> UndoRequest:
    wanted = UndoRequest(scope.first.pk, scope.since, scope.client, scope.task)
    if ticket is None:
        return replace(wanted, paths=[scope.folder] if scope.folder else [])
    keys = confirmation.peek(ticket)
    if not isinstance(keys, list):
        raise BridgeError("invalid_path", "The bridge no longer knows which files were ticked.", "Tick them again.")
    ticked, files = set(keys), review.files_of(states.stretches(scope.steps), scope.changes)
    chosen = {path for file in files if file.key in ticked for path in (file.path, file.source)}
    if not chosen:
        raise BridgeError("invalid_path", "No file that still stands is ticked.", "Go back and tick some.")
    kept = {path for file in files for path in (file.path, file.source)} - chosen
    if not kept:  # Then also what was made and deleted again, so that its changes count as undone whole.
        chosen |= {unit for share in scope.shares for unit in share.units}
    return replace(wanted, paths=sorted(chosen), without=sorted(map(encodable, kept)))


def _preview(planned: UndoPlan, wanted: UndoRequest, scope: Scope, address: str) -> dict[str, Any]:
    if planned.unwitnessed and not wanted.paths:
        return {"must_tick": True, "planned": planned, "review": shown.of_scope(scope, address)}
    conflicts = {conflict.path: conflict for conflict in planned.conflicts}
    taken = [step for share in planned.shares for step in share.steps]
    return {
        "planned": planned,
        "changes": planned.changes[:MAX_LISTED],
        "change_count": len(planned.changes),
        "conflicts": [
            f"{encodable(path)} {conflict.reason or 'has changed since'}"
            for path, conflict in list(conflicts.items())[:MAX_LISTED]
        ],
        "conflict_count": len(conflicts),
        "review": shown.of_steps(planned.steps, planned.changes, history=taken),
    }


def _carry_out(request: HttpRequest, wanted: UndoRequest) -> HttpResponse:
    wanted = replace(wanted, skip_conflicts="skip_conflicts" in request.POST)
    done = undo.undo(wanted, seal=request.POST.get("seal", ""))
    said = "Redone" if all(change.undo_verb == "Redo" for change in done.changes) else "Undone"
    if done.is_partial:
        said += ", for the chosen files"
    messages.success(request, f"{said}: {named(done.changes)}.")
    tell_note(request, done)
    return redirect("admin:tools_change_change", done.record_id)


def tell_note(request: HttpRequest, done: UndoPlan) -> None:
    if done.note:
        messages.warning(request, visible.one_line(clip(done.note, 600)))


def _folder(path: str) -> str:
    above, name = os.path.split(path)
    return f"{name} (in {above})"
