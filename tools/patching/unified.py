"""Unified diffs, git's or plain. The counts in a hunk's header only settle what would otherwise be unclear."""

import re
from dataclasses import dataclass, field

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.patching import diff_headers
from tools.patching.edits import HUNK_HEADER, NO_SIGN, Action, Edit, Hunk, is_body, malformed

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


def parse(rows: list[str]) -> list[Edit]:
    sections: list[_Section] = []
    number = 0
    while number < len(rows):
        row, section = rows[number], sections[-1] if sections else None
        in_git_header = section is not None and section.git_names and not (section.header or section.hunks)
        if row.startswith("diff --git "):
            sections.append(_Section(git_names=diff_headers.from_git_line(row)))
        elif row.startswith(("GIT binary patch", "Binary files ")):
            raise BridgeError("binary_file", f"The patch changes a binary file ({clip(row, 200)}).", "Leave that out.")
        elif section and in_git_header and (detail := _GIT_DETAIL.match(row)):
            section.details[detail[1]] = detail[2].strip()
        elif _is_pair(rows, number):
            header = diff_headers.from_header(row), diff_headers.from_header(rows[number + 1])
            if not (section and in_git_header and _belongs(header, section)):
                sections.append(section := _Section(two_trees=number > 0 and rows[number - 1].startswith("diff -")))
            section.header, section.from_diff = header, section.two_trees or diff_headers.has_time(row)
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
    edit = Edit(Action.UPDATE, old or new or "", hunks=section.hunks, from_git=section.git_names is not None)
    edit.blob, _, edit.new_blob = blob.partition("..")
    edit.executable = mode.endswith("755") if mode else None
    if old is None or "new file mode" in details:
        edit.action = Action.ADD
    elif new is None or "deleted file mode" in details:
        edit.action = Action.DELETE
    elif old != new and not details.keys() & {"rename to", "copy to"}:
        if not (section.from_diff or "index" in details):  # `git diff --no-index` writes the latter.
            raise BridgeError(
                "invalid_patch",
                f"The diff names two files, {clip(old, 300)} and {clip(new, 300)}.",
                "Name the same file after --- and +++. To rename one, use *** Move to: or git's rename from and to.",
            )
        edit.path_if_missing = new
    elif old != new:
        edit.action, edit.target = Action.COPY if "copy to" in details else Action.MOVE, new
    return edit


def _names(section: _Section) -> tuple[str | None, str | None]:
    for kind in ("rename", "copy"):
        if {f"{kind} from", f"{kind} to"} <= section.details.keys():
            return diff_headers.unquote(section.details[f"{kind} from"]), diff_headers.unquote(
                section.details[f"{kind} to"]
            )
    old, new = section.header or section.git_names or (None, None)
    if section.git_names:
        first, second = old or section.git_names[0], new or section.git_names[1]
        # Git may be set to call the two sides i/ and w/.
        first, second = diff_headers.without_prefixes(first, second, two_trees=first[1:] == second[1:])
        return old and first, new and second
    if old and new:
        return diff_headers.without_prefixes(old, new, two_trees=section.two_trees)
    if section.two_trees:
        return old and old.split("/", 1)[-1], new and new.split("/", 1)[-1]
    return old and old.removeprefix("a/"), new and new.removeprefix("b/")
