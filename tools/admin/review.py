"""The one view of a diff, which changes, tasks, workers, flagged files and previews of an undo all show.

A page lists every file, and brings the first few diffs. The browser asks for each other one as it comes into sight,
and for the counts that there was no time for. Meanwhile the list is held here, under a digest of its content.
"""

import hashlib
import os
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from hermesbridge import links
from hermesbridge.lib import visible
from hermesbridge.storage import data_folder
from tools.admin import diff_html
from tools.changes import commits, diffs, review, states, store, summary, timeline
from tools.changes.commits import RefMove
from tools.changes.diffs import Counts
from tools.changes.review import ReviewedFile, Scope
from tools.changes.states import Step
from tools.changes.store import Store
from tools.models import Change
from tools.models.changes import Cause
from tools.models.commands import FlaggedFile

MAX_FILES = 10_000
MAX_MOVES = 200
MAX_HELD = 16
LONG_LINES = 400
"""A file with more changed lines than this is folded."""
ROWS_AT_ONCE = 2000
FIRST_DIFFS = 10
PAGE_SECONDS = 0.25
"""A page spends so long on counting lines, and as long again on its first diffs."""
COUNTING_SECONDS = 1

_held: dict[str, dict[str, ReviewedFile]] = {}
_holding = threading.Lock()


class ReviewMedia:
    css = {"all": ["tools/changes.css"]}
    js = ["tools/review.js"]


class ShownFile(NamedTuple):
    key: str
    name: str
    old_name: str
    action: str
    counts: Counts | None
    folded: str
    """Why it is folded, if it is."""
    can_tick: bool
    is_undone: bool
    body: str


class ShownMove(NamedTuple):
    move: RefMove
    files: list[str]
    has_more: bool


@dataclass(frozen=True)
class ShownReview:
    url: str
    """Where its further parts are fetched."""
    project: str
    files: list[ShownFile]
    unlisted: int
    total: Counts
    moves: list[ShownMove]
    unlisted_moves: int
    undo_url: str
    long_lines: int = LONG_LINES

    @property
    def is_counted(self) -> bool:
        return all(file.counts is not None for file in self.files)

    @property
    def can_tick(self) -> bool:
        return any(file.can_tick for file in self.files)

    @property
    def index(self) -> SafeString:
        return mark_safe("".join(map(_index_entry, self.files)))

    @property
    def sections(self) -> SafeString:
        return mark_safe("".join(map(_section, self.files)))


def of_scope(scope: Scope, undo_url: str, path: str = "") -> ShownReview:
    """Show what a scope changed. Its ticked files are posted to `undo_url`."""
    standing = {unit for share in scope.shares for unit in share.units}
    steps = diffs.steps_within(scope.steps, path)
    return of_steps(steps, scope.changes, folder=scope.folder, undo_url=undo_url, standing=standing)


def of_change(change: Change, path: str = "") -> ShownReview:
    return of_scope(Scope(change), reverse("admin:tools_change_undo", args=[change.pk]), path)


def of_change_id(change_id: int | None) -> ShownReview | None:
    change = Change.objects.filter(pk__in=[change_id or 0]).first()
    return of_change(change) if change else None


def about_flagged(flagged: FlaggedFile) -> dict[str, Any]:
    """Give what a flagged file's page shows of the change in which it happened."""
    kind, _, number = flagged.source.partition(" ")
    changes = timeline.visible_to(None).none()
    if number.isdecimal() and kind == "change":
        changes = Change.objects.filter(pk=number)
    if number.isdecimal() and kind == "process":
        changes = Change.objects.filter(cause__in=[Cause.COMMAND, Cause.UNKNOWN], cause_id=number)
    change = next(iter(timeline.touching(changes, flagged.path)), None)
    if change is None:
        return {}
    task = change.task_id and links.to_task(change.task_id)
    return {"its_change": change, "its_task": task, "review": of_change(change, flagged.path)}


def of_steps(
    steps: Sequence[Step],
    changes: Sequence[Change] = (),
    *,
    folder: str = "",
    undo_url: str = "",
    standing: Collection[str] | None = None,
    history: Sequence[Step] | None = None,
) -> ShownReview:
    """`standing` has the paths that are not undone. The commits are those of `history`, or else of the steps."""
    net = states.stretches(steps)
    every_file = review.files_of(net, changes)
    files = every_file[:MAX_FILES]
    project = folder or _project_of(files, changes)
    with store.opened(data_folder.folder()) as opened:
        moves = commits.moves_in(net if history is None else states.stretches(history), opened)
        _leave_out_branches(files, moves)
        _count([file for file in files if file.size <= diffs.LATE_FILE_BYTES], opened, PAGE_SECONDS)
        shown, deadline = [], time.monotonic() + PAGE_SECONDS
        for number, file in enumerate(files):
            folded, body = _why_folded(file, project), ""
            if not folded and number < FIRST_DIFFS and time.monotonic() < deadline:
                body = _body(file, opened, 0)
            is_undone = standing is not None and file.path not in standing
            name, old_name = (visible.one_line(summary.relative(path, project)) for path in (file.path, file.source))
            can_tick = bool(undo_url) and not is_undone
            shown.append(
                ShownFile(file.key, name, old_name, file.action, file.counts, folded, can_tick, is_undone, body)
            )
    return ShownReview(
        reverse("admin:tools_change_review_part", args=[_hold(files)]),
        project,
        shown,
        len(every_file) - len(files),
        review.total([file.counts for file in shown]),
        _with_files(moves[-MAX_MOVES:]),
        len(moves[:-MAX_MOVES]),
        undo_url,
    )


def part_view(request: HttpRequest, held: str) -> HttpResponse:
    """Give one file's diff from a row on, or with no file the counts that are known after a little more counting."""
    files = _held.get(held)
    file = files and files.get(request.GET.get("file", ""))
    if files is None or ("file" in request.GET and not file):
        return HttpResponse(status=410)
    start = request.GET.get("start", "")
    with store.opened(data_folder.folder()) as opened:
        if file:
            return HttpResponse(_body(file, opened, int(start) if start.isdecimal() and len(start) < 10 else 0))
        _count(list(files.values()), opened, COUNTING_SECONDS)
    return JsonResponse({key: each.counts for key, each in files.items()})


def _hold(files: list[ReviewedFile]) -> str:
    name = hashlib.sha256(ascii(files).encode()).hexdigest()[:32]
    with _holding:
        _held.pop(name, None)
        _held[name] = {file.key: file for file in files}
        while len(_held) > MAX_HELD:
            del _held[next(iter(_held))]
    return name


def _project_of(files: list[ReviewedFile], changes: Sequence[Change]) -> str:
    """Give the folder that names begin from: the one project, or else what all the files share."""
    try:
        folders = {os.path.dirname(path) for file in files for path in (file.path, file.source)}
        return os.path.commonpath([*folders, *filter(None, (change.main_project for change in changes))])
    except ValueError:  # There are none, or they lie on several drives.
        return ""


def _with_files(moves: list[RefMove]) -> list[ShownMove]:
    """The latest commits get theirs, for as long as a page has time."""
    shown, deadline = [], time.monotonic() + COUNTING_SECONDS
    for move in reversed(moves):
        files = commits.files_of(move) if move.is_commit and time.monotonic() < deadline else []
        shown.append(ShownMove(move, files[: commits.MAX_FILES], len(files) > commits.MAX_FILES))
    return shown[::-1]


def _leave_out_branches(files: list[ReviewedFile], moves: list[RefMove]) -> None:
    """A branch's file holds only an id, which its commits have told already."""
    told = {os.path.join(move.repository, "refs", "heads", *move.branch.split("/")) for move in moves}
    for file in files:
        if file.is_git:
            file.pairs = [pair for pair in file.pairs if pair.path not in told]


def _count(files: list[ReviewedFile], opened: Store, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for pair in (pair for file in files for pair in file.pairs):
        if time.monotonic() > deadline:
            return
        diffs.count_lines(pair, opened, time.monotonic() + diffs.SECONDS)


def _why_folded(file: ReviewedFile, project: str) -> str:
    counts = file.counts
    if file.is_git:
        return "" if file.pairs else "commits and branches"
    if file.action == "deleted":
        return "deleted"
    if file.is_generated(project):
        return "generated"
    is_long = sum(counts) > LONG_LINES if counts else file.size > diffs.LATE_FILE_BYTES
    return "long" if is_long else ""


def _body(file: ReviewedFile, opened: Store, start: int) -> SafeString:
    """Give `ROWS_AT_ONCE` rows, counted through all of the file's pairs."""
    parts, passed, stop = [], 0, start + ROWS_AT_ONCE
    deadline = time.monotonic() + diffs.SECONDS
    for number, pair in enumerate(file.pairs):
        comparison = diffs.compare(pair, opened, deadline)
        if file.is_git:
            comparison.rows.insert(0, f"[{summary.relative(pair.path, file.path)}]")
        elif number:
            comparison.rows.insert(0, "[Someone else changed this file in between. After that:]")
        if passed < stop and passed + len(comparison.rows) > start:
            parts.append(diff_html.of(comparison, pair.path, max(start - passed, 0), stop - passed))
        passed += len(comparison.rows)
    page = {"parts": parts, "file": file, "next": stop, "left": max(passed - stop, 0)}
    return mark_safe(render_to_string("tools/review/body.html", page).strip())


# These two run for each of thousands of files, where a template would take a second.


def _index_entry(file: ShownFile) -> str:
    folder, name = os.path.split(file.name)
    return (
        f'<a href="#file-{file.key}" class="{file.action}" title="{escape(file.name)}">'
        f"<span>{escape(name)} <small>{escape(folder)}</small></span>{_counts(file.counts)}</a>"
    )


def _section(file: ShownFile) -> str:
    name = escape(file.name)
    if file.action == "moved":
        name = format_html('<span class="quiet">{} →</span> {}', file.old_name, file.name)
    labels = dict.fromkeys([file.action, file.folded, "taken back" if file.is_undone else ""])
    badges = "".join(f'<span class="label">{escape(label)}</span>' for label in labels if label not in ("", "changed"))
    tick = ""
    if file.can_tick:
        box = f'<input type="checkbox" value="{file.key}" aria-label="Take back {escape(file.name)}">'
        tick = f"<label>{box} Take back</label>"
    return (
        f'<details id="file-{file.key}" class="file"{"" if file.folded else " open"}>'
        f'<summary><span class="path">{name}</span>{badges}{_counts(file.counts)}{tick}</summary>'
        f'<div class="diff{"" if file.body else " pending"}">{file.body}</div></details>'
    )


def _counts(counts: Counts | None) -> str:
    added, removed = counts or Counts()
    plus, minus = f"+{added}" if added else "", f"&minus;{removed}" if removed else ""
    return f'<span class="counts"><ins>{plus}</ins><del>{minus}</del></span>'
