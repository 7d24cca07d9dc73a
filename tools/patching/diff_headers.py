"""File names as diffs write them."""

import codecs
import re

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
