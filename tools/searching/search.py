"""One search over a client's roots: candidates from `rg` or a walk, each checked before anything of it is shown."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import encodable
from tools.access.view import Confinement
from tools.fs import safe_open
from tools.fs.text import TextFile
from tools.searching import hits, ripgrep, walking
from tools.searching.query import MAX_SECONDS, Query

MAX_REPLY_BYTES = 64 * 1024
MAX_CANDIDATES = 200_000
# Listing gets this share of the time, so that what it found can still be shown.
_LISTING_SHARE = 0.9


def find(confinement: Confinement, given: str | None, query: Query) -> str:
    rg = safe_which.find("rg")
    if query.regex and query.text and rg is None:
        raise BridgeError(
            "rg_missing", "regex needs ripgrep (rg) on the bridge's PATH.", "Install it, or search for literal text."
        )
    reserve = MAX_SECONDS * (1 - _LISTING_SHARE)
    query.deadline -= reserve
    listed = list(islice(_candidates(confinement, given, query, rg), MAX_CANDIDATES))
    paths = sorted(set(listed))
    listing_cut, query.timed_out = query.timed_out, False
    query.deadline += reserve

    shown: list[str] = []
    count, size, note = 0, 0, ""
    for line, is_hit in _results(confinement, paths, query, rg):
        count, size = count + is_hit, size + len(line.encode()) + 1
        if count > query.max_results:
            note = f"[Stopped at max_results={query.max_results}; there are more. Narrow the search or raise it.]"
        elif size > MAX_REPLY_BYTES:
            note = "[Stopped at 64 KiB of output; there is more. Narrow the search, or ask for less context.]"
        if note:
            break
        shown.append(line)
    if listing_cut or query.timed_out:
        note = f"[Stopped after {MAX_SECONDS} s, with files still unsearched. Give a narrower path or pattern.]"
    elif len(listed) == MAX_CANDIDATES:
        note = f"[Stopped at {MAX_CANDIDATES:,} files. Give a narrower path or pattern.]"
    elif not shown:
        note = _no_matches(query)
    return "\n".join([*shown, note] if note else shown)


def _no_matches(query: Query) -> str:
    hints = {
        " pattern matches whole file names: try *PART*, or FOLDER/ for a folder's files.": (
            query.pattern and "*" not in query.pattern
        ),
        " text is literal unless regex is true.": not query.regex and re.search(r"[|\\^]|\.[*+]", query.text),
        " Files in .gitignore need include_ignored.": not query.include_ignored,
    }
    return f"[No matches.{''.join(hint for hint, applies in hints.items() if applies)}]"


def _candidates(confinement: Confinement, given: str | None, query: Query, rg: str | None) -> Iterator[str]:
    matches = query.name_matcher()
    for start, root in _starts(confinement, given):
        # A pattern may name the folders between the root and `path`, and an absolute one those above the root too.
        unmatched = 0 if os.path.isabs(query.pattern) else len(root.rstrip(os.sep)) + 1
        if not os.path.isdir(start):
            yield from [start] if matches(start[unmatched:].replace(os.sep, "/")) else []
            continue
        prefix = start.rstrip(os.sep) + os.sep
        above = prefix[unmatched:].replace(os.sep, "/")
        for relative in ripgrep.candidates(rg, start, query) if rg else walking.candidates(start, query):
            if matches(above + relative):
                yield prefix + relative.replace("/", os.sep)


def _starts(confinement: Confinement, given: str | None) -> list[tuple[str, str]]:
    """Each with its root. A nested root is searched by itself too, since the outer one's .gitignore may list it."""
    if given:
        place = confinement.locate(given)
        try:
            os.stat(place.real)
        except OSError as error:
            raise confinement.failure(place, given, error) from None
        return [(place.real, place.root.real)]
    confinement.require_roots()
    folders = {
        root.real for root in confinement.roots if os.path.isdir(root.real) and os.path.realpath(root.real) == root.real
    }
    if not folders:
        raise BridgeError("not_found", "The approved folders are missing.", "Ask the owner to check them.", status=404)
    return [(folder, folder) for folder in sorted(folders, key=len, reverse=True)]


def _results(confinement: Confinement, paths: list[str], query: Query, rg: str | None) -> Iterator[tuple[str, bool]]:
    """Each line of the reply, and whether it counts as a result."""
    for path in paths:
        if query.out_of_time():
            return
        if confinement.hides(path):
            continue
        name = encodable(path).replace("\n", "\\n")
        try:
            if not query.text:
                with safe_open.parent_of(path):  # Fails if a folder on the way has become a link.
                    yield name, True
                continue
            with safe_open.open_file(path) as file:
                text, limit = TextFile(file), query.max_results + 1
                if text.encoding is None:
                    continue
                if query.regex and rg:
                    numbers = _regex_lines(rg, path, query, limit)
                else:
                    numbers = hits.matching_lines(text, query, limit)
                for line in hits.show(text, name, numbers, query) if numbers else ():
                    yield line, line[len(name)] == ":"
        except OSError:
            continue


def _regex_lines(rg: str, path: str, query: Query, limit: int) -> list[int]:
    # Opened again, since rg moves the position that a shared descriptor's buffer relies on.
    with safe_open.open_file(path) as file:
        return ripgrep.matching_lines(rg, file, query, limit)
