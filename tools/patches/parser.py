"""Parsing a patch into its edits. It is a `*** Begin Patch` envelope, or a unified diff, git's or plain.

Models miscount, so the counts in a hunk's header only settle what would otherwise be unclear.
"""

import codecs
import re
from dataclasses import dataclass, field

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.patches.edits import Edit, FileAction, Hunk

MAX_ANCHORS = 8
MAX_FILES = 500
MAX_HUNKS = 2000

_MARKER = re.compile(r"\*\*\* (?:(Begin Patch|End Patch|End of File)|(Add File|Update File|Delete File|Move to):(.*))")
_ACTIONS = {"Add File": FileAction.ADD, "Update File": FileAction.UPDATE, "Delete File": FileAction.DELETE}
_QUOTED = r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'
_TIME = re.compile(r"(?:\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d))(.*)")
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |\Z)")
_GIT_DETAIL = re.compile(r"(index|(?:new file|deleted file|old|new) mode|(?:rename|copy) (?:from|to)) (.*)")
_BETWEEN_FILES = ("diff ", "Index: ", "Only in ", "Binary files ", "```", "~~~", "*** End Patch")
_OPENING = re.compile(r"(?P<envelope>\s*\*\*\* (Begin Patch|(Add|Update|Delete) File:))|--- |diff -")
_HUNK_HEADER = re.compile(r"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?(?: *@@+|\s*\Z)(.*)")
_NO_SIGN = "start each line of a hunk with a space, - or +."


@dataclass
class _Section:
    git_names: tuple[str, str] | None = None
    details: dict[str, str] = field(default_factory=dict)
    header: tuple[str | None, str | None] | None = None
    two_trees: bool = False
    from_diff: bool = False
    """The diff program wrote it, so its second name is that of a corrected copy, and no new name for the file."""
    hunks: list[Hunk] = field(default_factory=list)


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


def _parse_envelope(rows: list[str]) -> list[Edit]:
    edits: list[Edit] = []
    edit = None
    is_open = False
    margin = None  # The indentation of the first marker.
    blanks = 0
    last = max(number for number, row in enumerate(rows) if row.lstrip().startswith("***"))
    for number, row in enumerate(rows):
        marker = _MARKER.fullmatch(row.strip())
        indent = len(row) - len(row.lstrip())
        # In a hunk, a marker behind one space is a context line of a file that quotes this format.
        is_in_hunk = edit is not None and edit.action in (FileAction.UPDATE, FileAction.MOVE)
        is_indented_as_context = indent == 1 and margin != 1
        if is_in_hunk and is_indented_as_context and number != last:
            marker = None
        if marker is None:
            if row in ("", "\r"):
                blanks += 1
            elif edit:
                _add_row(edit, number, row, blanks)
                blanks = 0
            elif is_open and row.strip():
                raise _malformed(number, row, "expected *** Add File:, *** Update File: or *** Delete File: here.")
            continue
        if margin is None:
            margin = indent
        blanks = 0
        kind = marker[1] or marker[2]
        path = (marker[3] or "").strip()
        if kind in ("Begin Patch", "End Patch"):
            edit = None
            is_open = kind == "Begin Patch"
        elif kind in _ACTIONS:
            edit = Edit(_ACTIONS[kind], path, blind=kind == "Delete File")
            edits.append(edit)
            is_open = True
        elif kind == "Move to" and edit and edit.action is FileAction.UPDATE:
            edit.action, edit.target = FileAction.MOVE, path
        elif kind == "End of File" and edit and edit.hunks:
            edit.hunks[-1].at_end = True
        else:
            raise _malformed(number, row, "this marker belongs after *** Update File: PATH.")
    if is_open:
        raise BridgeError(
            "invalid_patch", "The patch has no *** End Patch, so it may have been cut.", "Send all of it."
        )
    return edits


def _add_row(edit: Edit, number: int, row: str, blanks: int) -> None:
    """Add a row to a file's section. `blanks` empty rows came before it, which count only inside a hunk."""
    if row.startswith("@@"):
        _open_hunk(edit, number, row)
        return
    if edit.action is FileAction.ADD and not row.startswith(("+", "\\ ")):
        if not row.strip():
            return
        raise _malformed(number, row, "start each line of a new file with +.")
    if not _is_body(row):
        raise _malformed(number, row, _NO_SIGN)
    if not edit.hunks:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if edit.action is FileAction.ADD:
        blank_row, has_begun = "+", bool(hunk.lines)
    else:
        blank_row, has_begun = "", bool(hunk.lines or hunk.anchors) or hunk.stated is not None
    if has_begun:
        for _ in range(blanks):
            hunk.add(blank_row)
    hunk.add(row)
    edit.blind = False


def _open_hunk(edit: Edit, number: int, row: str) -> None:
    if not edit.hunks or edit.hunks[-1].lines:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if header := _HUNK_HEADER.match(row):
        hunk.stated = _stated_index(int(header[1]), has_old_lines=header[2] != "0")
        hunk.heading = header[4].strip()
    elif anchor := row.lstrip("@").strip().removesuffix("@@").strip().removeprefix("..."):
        hunk.anchors.append(anchor)
        if len(hunk.anchors) > MAX_ANCHORS:
            raise _malformed(number, row, f"a hunk may have {MAX_ANCHORS} @@ lines at most.")


def _parse_unified(rows: list[str]) -> list[Edit]:
    sections: list[_Section] = []
    number = 0
    while number < len(rows):
        row = rows[number]
        section = sections[-1] if sections else None
        in_git_header = False
        if section and section.git_names:
            in_git_header = not section.header and not section.hunks
        if row.startswith("diff --git "):
            sections.append(_Section(git_names=_names_in_git_line(row)))
        elif row.startswith(("GIT binary patch", "Binary files ")):
            raise BridgeError("binary_file", f"The patch changes a binary file ({clip(row, 200)}).", "Leave that out.")
        elif section and in_git_header and (detail := _GIT_DETAIL.match(row)):
            section.details[detail[1]] = detail[2].strip()
        elif _is_pair(rows, number):
            header = _name_in_header(row), _name_in_header(rows[number + 1])
            if not (section and in_git_header and _belongs(header, section)):
                section = _Section(two_trees=number > 0 and rows[number - 1].startswith("diff -"))
                sections.append(section)
            section.header = header
            section.from_diff = section.two_trees or _has_time(row)
            number += 2
            if _row_at(rows, number).startswith(("+", "-", " ")) and not _is_pair(rows, number):
                number = _read_hunk(rows, number, "@@", section)
            continue
        elif row.startswith("@@"):
            if section is None:
                raise _malformed(number, row, "put --- a/PATH and +++ b/PATH before a file's first hunk.")
            number = _read_hunk(rows, number + 1, row, section)
            continue
        elif section and row == "-- ":  # The signature of a mailed patch, which another mail may follow.
            number = next((n for n in range(number, len(rows)) if rows[n].startswith("diff --git ")), len(rows))
            continue
        elif section and row.startswith(("+", "-")):
            raise _malformed(number, row, f"this is outside any hunk. Look just above it, and {_NO_SIGN}")
        number += 1
    return [_edit_of(section) for section in sections]


def _is_pair(rows: list[str], number: int) -> bool:
    return rows[number].startswith("--- ") and _row_at(rows, number + 1).startswith("+++ ")


def _looks_like_headers(rows: list[str], number: int) -> bool:
    return (
        rows[number].startswith(("--- a/", "--- /dev/null"))
        or rows[number + 1].startswith("+++ /dev/null")
        or _row_at(rows, number + 2).startswith("@@")
    )


def _belongs(header: tuple[str | None, str | None], section: _Section) -> bool:
    """Say whether `---` and `+++` go with the `diff --git` before them, which may have been a section by itself."""
    return any(name and own.endswith(name[2:]) for name in header for own in section.git_names or ())


def _read_hunk(rows: list[str], number: int, opening: str, section: _Section) -> int:
    """Add the hunk whose body starts at `number`, and say where it ends."""
    hunk, header = Hunk(), _HUNK_HEADER.match(opening)
    old_left = new_left = -1
    if header:
        old_left, new_left = int(header[2] or 1), int(header[3] or 1)
        hunk.stated = _stated_index(int(header[1]), has_old_lines=old_left > 0)
        hunk.heading = header[4].strip()
    else:
        hunk.heading = opening.lstrip("@").rpartition("@@")[2].strip()
    counted = False  # Whether the rows so far are as many as the header says.
    blanks = 0
    while number < len(rows) and _is_body(rows[number]):
        row = rows[number]
        if counted and row == "-- " and re.match(r"\d+\.\d+", _row_at(rows, number + 1)):
            break  # The signature of a mailed patch.
        if _is_pair(rows, number):
            # Or a removed "-- x" and an added "++ y". Only a real diff's counts can be trusted to say so.
            is_real = "index" in section.details or section.two_trees
            expects_more = is_real and old_left > 0 and new_left > 0
            if counted or (_looks_like_headers(rows, number) and not expects_more):
                break
        hunk.add(row)
        if not row.startswith(("\\", "+")):
            old_left -= 1
        if not row.startswith(("\\", "-")):
            new_left -= 1
        is_blank = row in ("", "\r")
        blanks = blanks + 1 if is_blank else 0
        if old_left == new_left == 0:
            counted, blanks = True, 0
        elif not is_blank:
            counted = False
        number += 1
    del hunk.lines[len(hunk.lines) - blanks :]
    following = _row_at(rows, number)
    if following and not counted:
        if not _is_body(following) and not following.startswith(("@@", *_BETWEEN_FILES)):
            raise _malformed(number, following, _NO_SIGN)
    section.hunks.append(hunk)
    return number


def _edit_of(section: _Section) -> Edit:
    details = section.details
    blob, _, index_mode = details.get("index", "").partition(" ")
    mode = details.get("new file mode") or details.get("new mode")
    old, new = _names_of(section)
    if any(each[:2] in ("12", "16") for each in (index_mode, mode or "", details.get("deleted file mode", ""))):
        cause = f"The patch changes {clip(old or new or '', 300)}, a link or a submodule."
        raise BridgeError("invalid_patch", cause, "Only files can be patched.")
    edit = Edit(FileAction.UPDATE, old or new or "", hunks=section.hunks, from_git=section.git_names is not None)
    edit.blob, _, edit.new_blob = blob.partition("..")
    if mode:
        edit.executable = mode.endswith("755")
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
        edit.action = FileAction.COPY if "copy to" in details else FileAction.MOVE
        edit.target = new
    return edit


def _names_of(section: _Section) -> tuple[str | None, str | None]:
    for kind in ("rename", "copy"):
        if {f"{kind} from", f"{kind} to"} <= section.details.keys():
            return _unquote(section.details[f"{kind} from"]), _unquote(section.details[f"{kind} to"])
    old, new = section.header or section.git_names or (None, None)
    if section.git_names:
        first, second = old or section.git_names[0], new or section.git_names[1]
        # Git may be set to call the two sides i/ and w/.
        first, second = _without_prefixes(first, second, two_trees=first[1:] == second[1:])
        return old and first, new and second
    if old and new:
        return _without_prefixes(old, new, two_trees=section.two_trees)
    if section.two_trees:
        return old and old.split("/", 1)[-1], new and new.split("/", 1)[-1]
    return old and old.removeprefix("a/"), new and new.removeprefix("b/")


def _unquote(name: str) -> str:
    """Git puts an unusual name in quotes, with its bytes escaped as in C."""
    if not re.fullmatch(_QUOTED, name):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="surrogateescape")


def _has_time(row: str) -> bool:
    return _TIME.search(row[4:].strip()) is not None


def _name_in_header(row: str) -> str | None:
    """Give the name on a `---` or `+++` line, or None if it says that there is no such file."""
    name = row[4:].strip()
    if time := _TIME.search(name):
        if _EPOCH.match(time[1]):  # How `diff -N` says it.
            return None
        name = name[: time.start()].rstrip()
    return None if name in ("/dev/null", "a/dev/null", "b/dev/null", "NUL") else _unquote(name)


def _names_in_git_line(row: str) -> tuple[str, str]:
    """Give both names of `diff --git OLD NEW`. They may hold spaces, so only equal halves are certain."""
    rest = row.removeprefix("diff --git ").strip()
    quoted = re.fullmatch(f"({_QUOTED}) (.*)", rest) or re.fullmatch(f'([^"]*) ({_QUOTED})', rest)
    if quoted:
        return _unquote(quoted[1]), _unquote(quoted[2])
    old, new = rest[: len(rest) // 2], rest[len(rest) // 2 + 1 :]
    if old[2:] == new[2:]:
        return old, new
    if " b/" in rest:
        old, _, new = rest.partition(" b/")
        return old, f"b/{new}"
    old, _, new = rest.partition(" ")
    return old, new


def _without_prefixes(old: str, new: str, *, two_trees: bool) -> tuple[str, str]:
    """Drop `a/` and `b/`; and, where a diff program compared two trees, whatever it called those."""
    (first, _, old_rest), (second, _, new_rest) = old.partition("/"), new.partition("/")
    are_prefixes = (first, second) == ("a", "b") or (two_trees and first != second)
    if are_prefixes and old_rest and new_rest:
        return old_rest, new_rest
    if old == f"a/{new}":
        return new, new
    if new == f"b/{old}":
        return old, old
    if old in (new + suffix for suffix in (".orig", ".old", ".bak", "~")):
        return new, new
    if new == old + ".new":
        return old, old
    return old, new


def _is_body(row: str) -> bool:
    return row in ("", "\r") or row[0] in " +-" or row.startswith("\\ ")


def _malformed(number: int, row: str, remedy: str) -> BridgeError:
    cause = f"Line {number + 1} of the patch, {clip(row, 120)!r}, is out of place."
    return BridgeError("invalid_patch", cause, remedy[0].upper() + remedy[1:])


def _row_at(rows: list[str], number: int) -> str:
    return rows[number] if number < len(rows) else ""


def _stated_index(line: int, *, has_old_lines: bool) -> int:
    """Give the index at which a header says that a hunk starts. With no old lines, it names the line before."""
    return line - 1 if has_old_lines else line
