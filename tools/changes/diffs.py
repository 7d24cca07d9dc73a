"""The diff of a change, or the net diff of several, worked out from the store within bounds of time and size."""

import io
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.encoding import encoding_of
from hermesbridge.lib.similarity import Matcher, shared_start
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder
from tools.access import secret_content
from tools.access.paths import PathAccess
from tools.changes import standing, states, store, summary, timeline
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.fs.disk import LINK, PIPE, SOCKET
from tools.fs.paths import is_inside
from tools.git.repository import dot_git_of, is_for_people
from tools.models import Change

CONTEXT = 3
MAX_WIDTH = 1000
MAX_CHARACTERS = 200_000
MAX_FILE_ROWS = 5000
MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_FILE_LINES = 1_000_000
SECONDS = 3
LATE_FILE_BYTES = 256 * 1024
"""Once a diff has had its `SECONDS`, only files up to this size are still compared."""

_MARGIN = 100


def change_with_diff(
    change_id: str, caller: Caller | None, *, since: bool, limit: int, task_id: str = "", path: str = ""
) -> dict[str, Any]:
    """Give one change with its diff, or with `since` the net files and diff of it and the later ones.

    `path` narrows the diff to a file or a folder.
    """
    if not since:
        change = timeline.find(change_id, caller, task_id=task_id)
        diff = of_changes(timeline.with_parts(change), caller, limit, path)
        return summary.listed(change, summary.MAX_FILES) | {"diff": diff}
    first = timeline.find(change_id, caller)
    shares = standing.since(first, caller, task_id=task_id)
    changes, steps = [share.change for share in shares], _within([step for each in shares for step in each.steps], path)
    files = summary.files(steps)
    rare = {"more_files": len(files[summary.MAX_FILES :]), "note": clip(summary.notes_of(changes), 3000)}
    return {
        "change_id": str(first.pk),
        "change_ids": [str(change.pk) for change in reversed(changes)][: summary.MAX_IDS],
        "files": files[: summary.MAX_FILES],
        "diff": _shown(changes, steps, caller, limit),
    } | {name: value for name, value in rare.items() if value}


def of_changes(
    changes: Sequence[Change], caller: Caller | None = None, limit: int = MAX_CHARACTERS, path: str = ""
) -> str:
    """Give the net diff of some changes, listed newest first."""
    steps = [step for change in changes for step in timeline.steps_of(change)]
    return _shown(changes, _within(steps, path), caller, limit)


def _within(steps: list[Step], path: str) -> list[Step]:
    if not path:
        return steps
    wanted = timeline.paths_among((step.path for step in steps), [path])
    return [step for step in steps if step.path in wanted]


def _shown(changes: Sequence[Change], steps: list[Step], caller: Caller | None, limit: int) -> str:
    """A client is not shown what it may not read now."""
    gone = [str(change) for change in changes if change.kept_bytes is None]
    if gone:
        return f"[The diff is no longer kept for {summary.names(gone)}.]"
    readable = steps
    if caller:
        readable = _readable(steps, PathAccess(caller))
        if any(change.undid for change in changes):
            readable = _without_secrets(readable, PathAccess(caller))
    moved = {file["path"]: file["from"] for change in changes for file in change.files if "from" in file}
    diff = of_steps(readable, limit, moved)
    if len(readable) < len(steps):
        diff += "\n[Files that you may not read are left out.]"
    return diff.lstrip("\n")


def of_steps(steps: Sequence[Step], limit: int = MAX_CHARACTERS, moved: dict[str, str] | None = None) -> str:
    """Give a diff in git's style. `moved` gives the old paths of files that were moved and edited at once."""
    rows, size = [], 0
    if steps:
        with store.opened(data_folder.folder()) as opened:
            for row in _step_rows(states.stretches(steps), moved or {}, opened):
                rows.append(row)
                size += len(row) + 1
                if size > limit + 1:
                    break
    return _cut(encodable("\n".join(rows)), limit)


def searched_content(state: PathState | None, opened: Store) -> bytes:
    """Give a state's content, if it is kept and small enough to be searched for secrets."""
    if state and state.is_file and state.size <= secret_content.MAX_BYTES:
        with suppress(MissingContent):
            return b"".join(opened.chunks(state.digest))
    return b""


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "\n[The rest of the diff is not shown.]"


def _readable(steps: list[Step], path_access: PathAccess) -> list[Step]:
    inside = (step for step in steps if any(is_inside(step.path, root.real) for root in path_access.roots))
    return [step for step in inside if not path_access.shuts(step.path)]


def _without_secrets(steps: list[Step], path_access: PathAccess) -> list[Step]:
    """Leave out the files in which an undo replaced a secret. No other change keeps one."""
    kept = []
    with store.opened(data_folder.path()) as opened:
        for step in steps:
            is_hidden = step.before and step.before.is_file and path_access.hides(step.path)
            if not is_hidden and not path_access.secrets_in(step.path, searched_content(step.before, opened)):
                kept.append(step)
    return kept


def _step_rows(net: list[Step], moved: dict[str, str], opened: Store) -> Iterator[str]:
    deadline = time.monotonic() + SECONDS
    listed = {file["path"] for file in summary.files(net)}
    own = [step for step in net if not dot_git_of(step.path) and encodable(step.path) in listed]
    gone = [step for step in own if step.before and step.before.is_file and not step.after]
    by_path = {step.path: step for step in gone}
    by_digest = {step.before.digest: step for step in gone if step.before and step.before.size}
    sources: dict[Step, Step] = {}
    for step in own:
        if step.after and not step.before:
            source = by_path.get(moved.get(step.path, "")) or by_digest.get(step.after.digest)
            if source:
                sources[step] = source
    used = set(sources.values())
    for step in own:
        if step not in used:
            source = sources.get(step, step)
            yield from _file_rows(source.path, step.path, source.before, step.after, opened, deadline)
    yield from _git_rows([step for step in net if dot_git_of(step.path)], opened, deadline)


def _git_rows(steps: list[Step], opened: Store, deadline: float) -> Iterator[str]:
    """Show refs, configuration and hooks as any other file, and only count the rest of git's own."""
    counts: dict[str, int] = {}
    for step in steps:
        if is_for_people(step.path) and not summary.is_folder(step.after or step.before):
            yield from _file_rows(step.path, step.path, step.before, step.after, opened, deadline)
        elif repository := dot_git_of(step.path):
            counts[repository] = counts.get(repository, 0) + 1
    for repository, count in counts.items():
        yield f"[{count:,} other entries changed in {_quoted(repository)}.]"


def _file_rows(
    source: str, path: str, before: PathState | None, after: PathState | None, opened: Store, deadline: float
) -> Iterator[str]:
    yield f"--- {_quoted(source) if before else '/dev/null'}"
    yield f"+++ {_quoted(path) if after else '/dev/null'}"
    if remark := _remark(before, after):
        yield remark
    if states.same_content(before, after):
        return
    if any(state and (state.is_secret or state.reason == states.PROTECTED) for state in (before, after)):
        yield "[It is protected, so its content is not shown.]"
        return
    most = MAX_FILE_BYTES if time.monotonic() < deadline else LATE_FILE_BYTES
    try:
        texts = _texts(before, after, opened, most)
    except MissingContent:
        yield "[Its content is not kept.]"
        return
    if texts is None:
        sizes = [state.size if state else 0 for state in (before, after)]
        yield f"[It is binary or very large, and went from {sizes[0]:,} to {sizes[1]:,} bytes.]"
        return
    old, new = texts
    count = 0
    for count, row in enumerate(hunks(old, new, deadline), 1):
        if count > MAX_FILE_ROWS:
            yield "[The rest of this file's diff is not shown.]"
            return
        yield row
    if not count and old:
        yield "[Only its encoding changed.]"


def _quoted(path: str) -> str:
    """Keep a name that holds a line break from passing for rows of the diff."""
    return path.replace("\n", "\\n")


def _kind(state: PathState) -> str:
    if state.is_file:
        return "a file"
    if summary.is_folder(state):
        return "a folder"
    if state.digest in (PIPE, SOCKET):
        return f"a {state.digest}"
    return "a link"


def _remark(before: PathState | None, after: PathState | None) -> str:
    """Say what a diff's lines cannot show: what kind of thing a path is, and its mode."""
    if before and after:
        if _kind(before) != _kind(after):
            return f"[It was {_kind(before)}, and became {_kind(after)}.]"
        if before.mode is None or after.mode is None:
            return ""
        if before.mode != after.mode:
            return f"[Its mode went from {before.mode:o} to {after.mode:o}.]"
        if before.attributes != after.attributes:
            return "[Its extended attributes changed.]"
        return ""
    state = before or after
    if state and not state.is_file:
        return f"[It is {_kind(state)}.]"
    if after and (after.mode or 0) & stat.S_IXUSR:
        return f"[Its mode is {after.mode:o}.]"
    return ""


def _texts(before: PathState | None, after: PathState | None, opened: Store, most_bytes: int) -> tuple[str, str] | None:
    """Give two versions of a file as `read` would show them, or None if either is binary or too large."""
    if any(state and state.size > most_bytes for state in (before, after)):
        return None
    old, new = _content(before, opened), _content(after, opened)
    old_encoding, new_encoding = encoding_of(old), encoding_of(new)
    if old_encoding is None or new_encoding is None:
        return None
    if old_encoding.is_guess and new_encoding.is_guess:  # Two guesses would make equal lines differ.
        old_encoding = new_encoding
    # U+FFFD would hide a change from one stray byte to another.
    texts = old_encoding.decode(old, "backslashreplace"), new_encoding.decode(new, "backslashreplace")
    if any(text.count("\n") > MAX_FILE_LINES for text in texts):
        return None
    return texts


def _content(state: PathState | None, opened: Store) -> bytes:
    if state is None or summary.is_folder(state) or state.digest in (PIPE, SOCKET):
        return b""
    if not state.is_file:
        return encodable(state.digest.removeprefix(LINK) + "\n").encode()
    return b"".join(opened.chunks(state.digest))


def hunks(old: str, new: str, deadline: float, *, whole: bool = False) -> Iterator[str]:
    """Give the rows of a diff. Unless it is to be `whole`, a long line is cut down."""
    if all("\r\n" in text and text.count("\r\n") == text.count("\n") for text in (old, new) if text):
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    before, after = _lines(old), _lines(new)
    start = max(shared_start(before, after) - CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(shared_start(before[::-1], after[::-1]) - 2 * CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    for group in Matcher(before, after, deadline).get_grouped_opcodes(CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(start + first[1], last[2] - first[1])} +{_span(start + first[3], last[4] - first[3])} @@"
        for kind, old_from, old_to, new_from, new_to in group:
            removed, added = before[old_from:old_to], after[new_from:new_to]
            if kind == "equal":
                yield from _signed_rows(" ", removed, [], whole=whole)
            else:
                yield from _signed_rows("-", removed, added, whole=whole)
                yield from _signed_rows("+", added, removed, whole=whole)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _span(start: int, count: int) -> str:
    """Give one side of a hunk's header. An empty side names the line before it."""
    return f"{start + 1},{count}" if count else f"{start},0"


def _signed_rows(sign: str, lines: list[str], counterparts: list[str], *, whole: bool) -> Iterator[str]:
    for number, line in enumerate(lines):
        counterpart = counterparts[number] if number < len(counterparts) else ""
        text = line.removesuffix("\n")
        yield sign + (text if whole else _fitted(text, counterpart.removesuffix("\n")))
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _fitted(line: str, counterpart: str) -> str:
    """Cut a long line down to the part in which it differs from the one that it replaces."""
    if len(line) <= MAX_WIDTH:
        return line
    start = max(shared_start(line, counterpart) - _MARGIN, 0)
    same_end = shared_start(line[start:][::-1], counterpart[start:][::-1])
    end = min(max(len(line) - same_end, start + _MARGIN) + _MARGIN, len(line))
    middle = line[start:end]
    if len(middle) > MAX_WIDTH:
        middle = middle[: MAX_WIDTH // 2] + _gap(len(middle) - MAX_WIDTH) + middle[-MAX_WIDTH // 2 :]
    return _gap(start) + middle + _gap(len(line) - end)


def _gap(count: int) -> str:
    return f"[… {count:,} characters …]" if count else ""
