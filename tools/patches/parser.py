"""The `*** Begin Patch` format.

File names as diffs write them.

Unified diffs, git's or plain. The counts in a hunk's header only settle what would otherwise be unclear.

Parsing the text of a patch into its edits.
"""

import codecs
import re
from dataclasses import dataclass, field

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.patches.edits import HUNK_HEADER, NO_SIGN, Edit, FileAction, Hunk, is_body, malformed

MAX_ANCHORS = 8

_MARKER = re.compile(r"\*\*\* (?:(Begin Patch|End Patch|End of File)|(Add File|Update File|Delete File|Move to):(.*))")
_ACTIONS = {"Add File": FileAction.ADD, "Update File": FileAction.UPDATE, "Delete File": FileAction.DELETE}


def _parse_envelope(rows: list[str]) -> list[Edit]:
    edits: list[Edit] = []
    edit, is_open, margin, blanks = None, False, None, 0
    last = max(number for number, row in enumerate(rows) if row.lstrip().startswith("***"))
    for number, row in enumerate(rows):
        marker = _MARKER.fullmatch(row.strip())
        indent = len(row) - len(row.lstrip())
        # In a hunk, a marker behind one space is a context line of a file that quotes this format.
        if marker and edit and edit.action in (FileAction.UPDATE, FileAction.MOVE) and indent == 1 != margin:
            marker = marker if number == last else None
        if marker is None:
            if row in ("", "\r"):
                blanks += 1
            elif edit:
                _take(edit, number, row, blanks)
                blanks = 0
            elif is_open and row.strip():
                raise malformed(number, row, "expected *** Add File:, *** Update File: or *** Delete File: here.")
            continue
        margin, blanks = indent if margin is None else margin, 0
        kind, path = marker[1] or marker[2], (marker[3] or "").strip()
        if kind in ("Begin Patch", "End Patch"):
            edit, is_open = None, kind == "Begin Patch"
        elif kind in _ACTIONS:
            edits.append(edit := Edit(_ACTIONS[kind], path, blind=kind == "Delete File"))
            is_open = True
        elif kind == "Move to" and edit and edit.action is FileAction.UPDATE:
            edit.action, edit.target = FileAction.MOVE, path
        elif kind == "End of File" and edit and edit.hunks:
            edit.hunks[-1].at_end = True
        else:
            raise malformed(number, row, "this marker belongs after *** Update File: PATH.")
    if is_open:
        raise BridgeError(
            "invalid_patch", "The patch has no *** End Patch, so it may have been cut.", "Send all of it."
        )
    return edits


def _take(edit: Edit, number: int, row: str, blanks: int) -> None:
    """Add a row to a file's section. `blanks` empty rows came before it, which count only inside a hunk."""
    if row.startswith("@@"):
        _open_hunk(edit, number, row)
        return
    if edit.action is FileAction.ADD and not row.startswith(("+", "\\ ")):
        if not row.strip():
            return
        raise malformed(number, row, "start each line of a new file with +.")
    if not is_body(row):
        raise malformed(number, row, NO_SIGN)
    if not edit.hunks:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if edit.action is FileAction.ADD:
        rows = ["+"] * blanks * bool(hunk.lines)
    else:
        rows = [""] * blanks * bool(hunk.lines or hunk.anchors or hunk.stated is not None)
    for each in (*rows, row):
        hunk.add(each)
    edit.blind = False


def _open_hunk(edit: Edit, number: int, row: str) -> None:
    if not edit.hunks or edit.hunks[-1].lines:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if header := HUNK_HEADER.match(row):
        hunk.stated, hunk.heading = int(header[1]) - (header[2] != "0"), header[4].strip()
    elif anchor := row.lstrip("@").strip().removesuffix("@@").strip().removeprefix("..."):
        hunk.anchors.append(anchor)
        if len(hunk.anchors) > MAX_ANCHORS:
            raise malformed(number, row, f"a hunk may have {MAX_ANCHORS} @@ lines at most.")


_QUOTED = r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'
_TIME = re.compile(r"(?:\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d))(.*)")
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |\Z)")


def unquote(name: str) -> str:
    """Git puts an unusual name in quotes, with its bytes escaped as in C."""
    if not re.fullmatch(_QUOTED, name):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="surrogateescape")


def has_time(row: str) -> bool:
    return _TIME.search(row[4:].strip()) is not None


def from_header(row: str) -> str | None:
    """Give the name on a `---` or `+++` line, or None if it says that there is no such file."""
    name = row[4:].strip()
    if time := _TIME.search(name):
        if _EPOCH.match(time[1]):  # How `diff -N` says it.
            return None
        name = name[: time.start()].rstrip()
    return None if name in ("/dev/null", "a/dev/null", "b/dev/null", "NUL") else unquote(name)


def from_git_line(row: str) -> tuple[str, str]:
    """Give both names of `diff --git OLD NEW`. They may hold spaces, so only equal halves are certain."""
    rest = row.removeprefix("diff --git ").strip()
    if quoted := re.fullmatch(f"({_QUOTED}) (.*)", rest) or re.fullmatch(f'([^"]*) ({_QUOTED})', rest):
        return unquote(quoted[1]), unquote(quoted[2])
    old, new = rest[: len(rest) // 2], rest[len(rest) // 2 + 1 :]
    if old[2:] == new[2:]:
        return old, new
    old, _, new = rest.partition(" b/" if " b/" in rest else " ")
    return old, "b/" * (" b/" in rest) + new


def without_prefixes(old: str, new: str, *, two_trees: bool) -> tuple[str, str]:
    """Drop `a/` and `b/`; and, where a diff program compared two trees, whatever it called those."""
    (first, _, old_rest), (second, _, new_rest) = old.partition("/"), new.partition("/")
    if old_rest and new_rest and ((first, second) == ("a", "b") or (two_trees and first != second)):
        return old_rest, new_rest
    if old == f"a/{new}" or new == f"b/{old}":
        return (min(old, new, key=len),) * 2
    if old in (new + suffix for suffix in (".orig", ".old", ".bak", "~")):
        return new, new
    return (old, old) if new == old + ".new" else (old, new)


_GIT_DETAIL = re.compile(r"(index|(?:new file|deleted file|old|new) mode|(?:rename|copy) (?:from|to)) (.*)")
_BETWEEN_FILES = ("diff ", "Index: ", "Only in ", "Binary files ", "```", "~~~", "*** End Patch")


@dataclass
class _Section:
    git_names: tuple[str, str] | None = None
    details: dict[str, str] = field(default_factory=dict)
    header: tuple[str | None, str | None] | None = None
    two_trees: bool = False
    from_diff: bool = False
    """The diff program wrote it, so its second name is that of a corrected copy, and no new name for the file."""
    hunks: list[Hunk] = field(default_factory=list)


def _parse_unified(rows: list[str]) -> list[Edit]:
    sections: list[_Section] = []
    number = 0
    while number < len(rows):
        row, section = rows[number], sections[-1] if sections else None
        in_git_header = section is not None and section.git_names and not (section.header or section.hunks)
        if row.startswith("diff --git "):
            sections.append(_Section(git_names=from_git_line(row)))
        elif row.startswith(("GIT binary patch", "Binary files ")):
            raise BridgeError("binary_file", f"The patch changes a binary file ({clip(row, 200)}).", "Leave that out.")
        elif section and in_git_header and (detail := _GIT_DETAIL.match(row)):
            section.details[detail[1]] = detail[2].strip()
        elif _is_pair(rows, number):
            header = from_header(row), from_header(rows[number + 1])
            if not (section and in_git_header and _belongs(header, section)):
                sections.append(section := _Section(two_trees=number > 0 and rows[number - 1].startswith("diff -")))
            section.header, section.from_diff = header, section.two_trees or has_time(row)
            number += 2
            if number < len(rows) and rows[number].startswith(("+", "-", " ")) and not _is_pair(rows, number):
                number = _read_hunk(rows, number, "@@", section)
            continue
        elif row.startswith("@@"):
            if section is None:
                raise malformed(number, row, "put --- a/PATH and +++ b/PATH before a file's first hunk.")
            number = _read_hunk(rows, number + 1, row, section)
            continue
        elif section and row == "-- ":  # The signature of a mailed patch, which another mail may follow.
            number = next((n for n in range(number, len(rows)) if rows[n].startswith("diff --git ")), len(rows))
            continue
        elif section and row.startswith(("+", "-")):
            raise malformed(number, row, f"this is outside any hunk. Look just above it, and {NO_SIGN}")
        number += 1
    return [_edit(section) for section in sections]


def _is_pair(rows: list[str], number: int) -> bool:
    return rows[number].startswith("--- ") and number + 1 < len(rows) and rows[number + 1].startswith("+++ ")


def _belongs(header: tuple[str | None, str | None], section: _Section) -> bool:
    """Say whether `---` and `+++` go with the `diff --git` before them, which may have been a section by itself."""
    return any(name and own.endswith(name[2:]) for name in header for own in section.git_names or ())


def _read_hunk(rows: list[str], number: int, opening: str, section: _Section) -> int:
    """Add the hunk whose body starts at `number`, and say where it ends."""
    hunk, header = Hunk(), HUNK_HEADER.match(opening)
    old_left = new_left = -1
    if header:
        old_left, new_left = int(header[2] or 1), int(header[3] or 1)
        hunk.stated, hunk.heading = int(header[1]) - (old_left > 0), header[4].strip()
    else:
        hunk.heading = opening.lstrip("@").rpartition("@@")[2].strip()
    counted, blanks = False, 0
    while number < len(rows) and is_body(row := rows[number]):
        if counted and row == "-- " and re.match(r"\d+\.\d+", "".join(rows[number + 1 : number + 2])):
            break
        if _is_pair(rows, number):
            # Or a removed "-- x" and an added "++ y". Only a real diff's counts can be trusted to say so.
            follows = "".join(rows[number + 2 : number + 3])
            looks_so = follows.startswith("@@") or row.startswith(("--- a/", "--- /dev/null"))
            looks_so = looks_so or rows[number + 1].startswith("+++ /dev/null")
            is_real = "index" in section.details or section.two_trees
            if counted or (looks_so and not (is_real and old_left > 0 < new_left)):
                break
        hunk.add(row)
        if not row.startswith("\\"):
            old_left, new_left = old_left - (row[:1] != "+"), new_left - (row[:1] != "-")
        is_blank = row in ("", "\r")
        blanks = blanks + 1 if is_blank else 0
        if old_left == new_left == 0:
            counted, blanks = True, 0
        elif not is_blank:
            counted = False
        number += 1
    del hunk.lines[len(hunk.lines) - blanks :]
    following = "".join(rows[number : number + 1])
    if following and not (counted or is_body(following) or following.startswith(("@@", *_BETWEEN_FILES))):
        raise malformed(number, following, NO_SIGN)
    section.hunks.append(hunk)
    return number


def _edit(section: _Section) -> Edit:
    details = section.details
    blob, _, index_mode = details.get("index", "").partition(" ")
    mode = details.get("new file mode") or details.get("new mode")
    old, new = _names(section)
    if any(each[:2] in ("12", "16") for each in (index_mode, mode or "", details.get("deleted file mode", ""))):
        cause = f"The patch changes {clip(old or new or '', 300)}, a link or a submodule."
        raise BridgeError("invalid_patch", cause, "Only files can be patched.")
    edit = Edit(FileAction.UPDATE, old or new or "", hunks=section.hunks, from_git=section.git_names is not None)
    edit.blob, _, edit.new_blob = blob.partition("..")
    edit.executable = mode.endswith("755") if mode else None
    if old is None or "new file mode" in details:
        edit.action = FileAction.ADD
    elif new is None or "deleted file mode" in details:
        edit.action = FileAction.DELETE
    elif old != new and not details.keys() & {"rename to", "copy to"}:
        if not (section.from_diff or "index" in details):  # `git diff --no-index` writes the latter.
            raise BridgeError(
                "invalid_patch",
                f"The diff names two files, {clip(old, 300)} and {clip(new, 300)}.",
                "Name the same file after --- and +++. To rename one, use *** Move to: or git's rename from and to.",
            )
        edit.path_if_missing = new
    elif old != new:
        edit.action, edit.target = FileAction.COPY if "copy to" in details else FileAction.MOVE, new
    return edit


def _names(section: _Section) -> tuple[str | None, str | None]:
    for kind in ("rename", "copy"):
        if {f"{kind} from", f"{kind} to"} <= section.details.keys():
            return unquote(section.details[f"{kind} from"]), unquote(section.details[f"{kind} to"])
    old, new = section.header or section.git_names or (None, None)
    if section.git_names:
        first, second = old or section.git_names[0], new or section.git_names[1]
        # Git may be set to call the two sides i/ and w/.
        first, second = without_prefixes(first, second, two_trees=first[1:] == second[1:])
        return old and first, new and second
    if old and new:
        return without_prefixes(old, new, two_trees=section.two_trees)
    if section.two_trees:
        return old and old.split("/", 1)[-1], new and new.split("/", 1)[-1]
    return old and old.removeprefix("a/"), new and new.removeprefix("b/")


MAX_FILES = 500
MAX_HUNKS = 2000

_OPENING = re.compile(r"(?P<envelope>\s*\*\*\* (Begin Patch|(Add|Update|Delete) File:))|--- |diff -")


def parse(patch: str) -> list[Edit]:
    if "\0" in patch:
        raise BridgeError("binary_file", "The patch holds a NUL character.", "Only text can be patched.")
    rows = patch.removeprefix("\ufeff").removesuffix("\n").split("\n")
    opening = next(filter(None, map(_OPENING.match, rows)), None)
    edits = []
    if opening:
        # A carriage return on a header belongs to the patch's own line endings, and not to any file's.
        if opening.string.endswith("\r"):
            rows = [row.removesuffix("\r") for row in rows]
        edits = _parse_envelope(rows) if opening["envelope"] else _parse_unified(rows)
    if not edits:
        raise BridgeError(
            "invalid_patch",
            "The patch names no file.",
            "Send a unified diff (--- a/PATH, +++ b/PATH, then @@ hunks), or *** Begin Patch, *** Update File: "
            "PATH, @@ hunks, *** End Patch.",
        )
    if len(edits) > MAX_FILES or sum(len(edit.hunks) for edit in edits) > MAX_HUNKS:
        raise BridgeError(
            "too_large", f"A patch may have {MAX_FILES} files and {MAX_HUNKS:,} hunks.", "Send it in parts.", status=413
        )
    return edits
