"""A diff as a client reads it: plain text that opens with its files and their counts, a page at a time."""

import time
from collections.abc import Iterator, Sequence

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder
from tools.changes import commits, diffs, review, states, store, summary
from tools.changes.diffs import FilePair
from tools.changes.review import ReviewedFile
from tools.changes.states import Step
from tools.changes.store import Store
from tools.models import Change

PAGE_CHARACTERS = 24_000
MAX_LISTED = 100
MAX_COMMITS = 10
ROWS_IN_A_FILE = 10**7
"""An offset is a file's number times this, plus a row. So no page has to compare the files before it."""


def page(caller: Caller, changes: Sequence[Change], steps: list[Step], project: str, offset: int) -> str:
    if gone := diffs.remark_if_gone(changes):
        return gone
    readable = diffs.readable_by(caller, changes, steps)
    net = states.stretches(readable)
    lines: list[str] = []
    with store.opened(data_folder.folder()) as opened:
        if not offset:
            lines += _listing(review.files_of(net, changes), project, opened)
            lines += _commits(net, opened)
            if len(readable) < len(steps):
                lines.append(diffs.LEFT_OUT)
            lines.append("")
        size = 0
        for place, row in _rows(diffs.pairs_of(net, diffs.moves_in(changes)), project, offset, opened):
            if size > PAGE_CHARACTERS and place is not None:
                lines.append(f"[There is more. next_offset: {place}]")
                break
            lines.append(row)
            size += len(row) + 1
    if offset and not lines:
        return "[Nothing lies past that offset.]"
    return encodable("\n".join(lines).removesuffix("\n"))


def _listing(files: list[ReviewedFile], project: str, opened: Store) -> Iterator[str]:
    deadline = time.monotonic() + diffs.SECONDS
    yield f"{len(files):,} file{'' if len(files) == 1 else 's'}:" if files else "No file differs."
    for file in files[:MAX_LISTED]:
        names = [diffs.quoted(summary.relative(path, project)) for path in dict.fromkeys([file.source, file.path])]
        line = f"{file.action} {' -> '.join(clip(name, 300) for name in names)}"
        added, removed = review.total([diffs.count_lines(pair, opened, deadline) for pair in file.pairs])
        yield f"{line} +{added} -{removed}" if added or removed else line
    if files[MAX_LISTED:]:
        yield f"and {len(files) - MAX_LISTED:,} more. path narrows this to a folder."


def _commits(net: list[Step], opened: Store) -> list[str]:
    made = [move for move in commits.moves_in(net, opened) if move.is_commit][-MAX_COMMITS:]
    return [f"commit {move.commit_id} on {move.branch or 'HEAD'}: {move.words}" for move in made]


def _rows(pairs: list[FilePair], project: str, offset: int, opened: Store) -> Iterator[tuple[int | None, str]]:
    """Give each row with its offset, or with None if no page may begin there."""
    deadline = time.monotonic() + diffs.SECONDS
    first, skipped = divmod(offset, ROWS_IN_A_FILE)
    for number, pair in enumerate(pairs[first:], first):
        old, new = diffs.heading_of(pair, project)
        yield number * ROWS_IN_A_FILE, old
        yield None, f"{new} (continued)" if skipped else new
        rows = diffs.compare(pair, opened, deadline).rows
        for index, row in enumerate(rows[skipped:], skipped):
            yield (number * ROWS_IN_A_FILE + index if index else None), row
        skipped = 0
