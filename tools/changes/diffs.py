"""The diff of a change, or the net diff of several, worked out from the store within bounds of time and size."""

import io
import stat
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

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
MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_FILE_LINES = 1_000_000
SECONDS = 3
LATE_FILE_BYTES = 256 * 1024
"""Once a diff has had its `SECONDS`, only files up to this size are still compared."""
MAX_COUNTED = 50_000
LEFT_OUT = "[Files that you may not read are left out.]"

_MARGIN = 100


class FilePair(NamedTuple):
    """Two versions of a file. `source` differs from `path` if it was moved."""

    source: str
    path: str
    before: PathState | None
    after: PathState | None


class Counts(NamedTuple):
    added: int = 0
    removed: int = 0


class Comparison(NamedTuple):
    rows: list[str]
    """Remarks in brackets, and then hunks in git's style."""
    old: str = ""
    new: str = ""

    @property
    def counts(self) -> Counts:
        return Counts(*(sum(row[0] == sign for row in self.rows) for sign in "+-"))


_counted: dict[tuple[PathState | None, PathState | None], Counts] = {}


def change_with_diff(
    change_id: str, caller: Caller | None, *, since: bool, limit: int, task_id: str = "", path: str = ""
) -> dict[str, Any]:
    """Give one change with its diff, or with `since` the net files and diff of it and the later ones.

    `path` narrows the diff to a file or a folder.
    """
    if not since:
        change = timeline.find(change_id, caller, task_id=task_id)
        parts = timeline.with_parts(change)
        steps = [step for part in parts for step in timeline.steps_of(part)]
        diff = _shown(parts, steps_within(steps, path), caller, limit)
        return summary.listed(change, summary.MAX_FILES) | {"diff": diff}
    first = timeline.find(change_id, caller)
    shares = standing.since(first, caller, task_id=task_id)
    changes, steps = (
        [share.change for share in shares],
        steps_within([step for each in shares for step in each.steps], path),
    )
    files = summary.files(steps)
    rare = {"more_files": len(files[summary.MAX_FILES :]), "note": clip(summary.notes_of(changes), 3000)}
    return {
        "change_id": str(first.pk),
        "change_ids": [str(change.pk) for change in reversed(changes)][: summary.MAX_IDS],
        "files": files[: summary.MAX_FILES],
        "diff": _shown(changes, steps, caller, limit),
    } | {name: value for name, value in rare.items() if value}


def steps_within(steps: list[Step], path: str) -> list[Step]:
    if not path:
        return steps
    wanted = timeline.paths_among((step.path for step in steps), [path])
    return [step for step in steps if step.path in wanted]


def _shown(changes: Sequence[Change], steps: list[Step], caller: Caller | None, limit: int) -> str:
    if gone := remark_if_gone(changes):
        return gone
    readable = readable_by(caller, changes, steps)
    diff = of_steps(readable, limit, moves_in(changes))
    if len(readable) < len(steps):
        diff += f"\n{LEFT_OUT}"
    return diff.lstrip("\n")


def remark_if_gone(changes: Sequence[Change]) -> str:
    gone = [str(change) for change in changes if change.kept_bytes is None]
    return f"[The diff is no longer kept for {summary.names(gone)}.]" if gone else ""


def readable_by(caller: Caller | None, changes: Sequence[Change], steps: list[Step]) -> list[Step]:
    """A client is not shown what it may not read now."""
    if caller is None:
        return steps
    readable = _readable(steps, PathAccess(caller))
    if any(change.undid for change in changes):
        return _without_secrets(readable, PathAccess(caller))
    return readable


def moves_in(changes: Sequence[Change]) -> dict[str, str]:
    return {file["path"]: file["from"] for change in changes for file in change.files if "from" in file}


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
    for pair in pairs_of(net, moved):
        yield from heading_of(pair)
        yield from compare(pair, opened, deadline).rows
    for repository, count in other_entries_of_git(net).items():
        yield f"[{count:,} other entries changed in {quoted(repository)}.]"


def pairs_of(net: list[Step], moved: dict[str, str]) -> list[FilePair]:
    """List the files to compare. Of git's own, these are only refs, configuration and hooks, and they come last."""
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
    pairs = []
    for step in [*own, *filter(_is_a_git_file_for_people, net)]:
        if step not in used:
            source = sources.get(step, step)
            pairs.append(FilePair(source.path, step.path, source.before, step.after))
    return pairs


def other_entries_of_git(net: list[Step]) -> Counter[str]:
    """Count, for each `.git`, what `pairs_of` leaves out."""
    repositories = (dot_git_of(step.path) for step in net if not _is_a_git_file_for_people(step))
    return Counter(filter(None, repositories))


def _is_a_git_file_for_people(step: Step) -> bool:
    return bool(dot_git_of(step.path)) and is_for_people(step.path) and not summary.is_folder(step.after or step.before)


def heading_of(pair: FilePair, project: str = "") -> list[str]:
    old = quoted(summary.relative(pair.source, project)) if pair.before else "/dev/null"
    new = quoted(summary.relative(pair.path, project)) if pair.after else "/dev/null"
    return [f"--- {old}", f"+++ {new}"]


def compare(pair: FilePair, opened: Store, deadline: float) -> Comparison:
    before, after = pair.before, pair.after
    rows = list(filter(None, [_remark(before, after)]))
    if states.same_content(before, after):
        return Comparison(rows)
    if any(state and (state.is_secret or state.reason == states.PROTECTED) for state in (before, after)):
        return Comparison([*rows, "[It is protected, so its content is not shown.]"])
    most = MAX_FILE_BYTES if time.monotonic() < deadline else LATE_FILE_BYTES
    try:
        texts = _texts(before, after, opened, most)
    except MissingContent:
        return Comparison([*rows, "[Its content is not kept.]"])
    if texts is None:
        sizes = [state.size if state else 0 for state in (before, after)]
        return Comparison([*rows, f"[It is binary or very large, and went from {sizes[0]:,} to {sizes[1]:,} bytes.]"])
    old, new = texts
    changed = list(hunks(old, new, deadline))
    if not changed and old:
        changed = ["[Only its encoding changed.]"]
    return Comparison(rows + changed, old, new)


def known_counts(pair: FilePair) -> Counts | None:
    return _counted.get((pair.before, pair.after))


def count_lines(pair: FilePair, opened: Store, deadline: float) -> Counts:
    """Count the lines that were added and removed. The answer is remembered, unless time ran out."""
    counts = known_counts(pair)
    if counts is None:
        counts = compare(pair, opened, deadline).counts
        if len(_counted) >= MAX_COUNTED:
            _counted.clear()
        if time.monotonic() < deadline:
            _counted[pair.before, pair.after] = counts
    return counts


def quoted(path: str) -> str:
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
