"""One search over a client's roots: candidates from `rg` or a walk, each checked before anything of it is shown."""

import codecs
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import encodable
from tools.access import secret_content
from tools.access.paths import PathAccess
from tools.documents import conversion
from tools.fs import safe_open
from tools.fs.text import ReadTimedOut, TextFile, is_utf8
from tools.search import candidates, hits
from tools.search.query import MAX_SECONDS, Query

MAX_REPLY_BYTES = 64 * 1024
MAX_CANDIDATES = 200_000
# For a regex, a larger file goes to rg as it is stored.
_MAX_DECODED_BYTES = 16 * 1024 * 1024
# Listing gets this share of the time, so that what it found can still be shown.
_LISTING_SHARE = 0.9


class SearchReply(str):
    """The text of a reply, with its results apart, since a file's name can look like the start of a hit."""

    results: list[tuple[str, str]]
    """Each is a file's name, and what follows that on its line."""
    notes: list[str]


def search(path_access: PathAccess, given: str | None, query: Query) -> SearchReply:
    rg = safe_which.find("rg")
    if query.regex and query.text and rg is None:
        raise BridgeError(
            "rg_missing", "regex needs ripgrep (rg) on the bridge's PATH.", "Install it, or search for literal text."
        )
    reserve = MAX_SECONDS * (1 - _LISTING_SHARE)
    query.deadline -= reserve
    starts = _starts(path_access, given, query)
    listed = list(islice(_candidates(starts, query, rg), MAX_CANDIDATES))
    paths = sorted(set(listed))
    listing_cut, query.timed_out = query.timed_out, False
    query.deadline += reserve

    is_named = bool(given) and paths == [starts[0][0]]
    if query.text and not is_named:
        documents = filter(conversion.needs_converting, paths)
        query.left_out.documents = [path for path in documents if not path_access.hides(path)]
        paths = [path for path in paths if not conversion.needs_converting(path)]

    shown: list[tuple[str, str]] = []
    count, size, note = 0, 0, ""
    for name, rest in _results(path_access, paths, query, rg, is_named=is_named):
        count += not rest.startswith("-")  # That is a line of context.
        size += len(name.encode()) + len(rest.encode()) + 1
        if count > query.max_results:
            note = f"[Stopped at max_results={query.max_results}; there are more. Narrow the search or raise it.]"
        elif size > MAX_REPLY_BYTES:
            note = "[Stopped at 64 KiB of output; there is more. Narrow the search, or ask for less context.]"
        if note:
            break
        shown.append((name, rest))
    if listing_cut or query.timed_out:
        note = f"[Stopped after {MAX_SECONDS} s, with files still unsearched. Give a narrower path or pattern.]"
    elif len(listed) == MAX_CANDIDATES:
        note = f"[Stopped at {MAX_CANDIDATES:,} files. Give a narrower path or pattern.]"
    elif not shown:
        note = _no_matches(query, paths[0] if is_named else "")
    notes = list(filter(None, [note, *query.left_out.notes()]))
    found = SearchReply("\n".join([*(name + rest for name, rest in shown), *notes]))
    found.results, found.notes = shown, notes
    return found


def _no_matches(query: Query, named: str) -> str:
    hints = {
        " pattern matches whole file names: try *PART*, or FOLDER/ for a folder's files.": (
            query.pattern and "*" not in query.pattern
        ),
        " pattern is one glob, with no !: write choices as *.{py,ts}.": re.search(r"\A!|\A[^{]*[,|]", query.pattern),
        " text is literal unless regex is true.": not query.regex and re.search(r"[|\\^]|\.[*+]", query.text),
        " In a document, a line break, a hyphen or Markdown may split the text: try a short word.": (
            conversion.needs_converting(named)
        ),
        " Files in .gitignore need include_ignored.": not (query.include_ignored or named),
        " Links are skipped, unless given as path.": not named,
    }
    return f"[No matches.{''.join(hint for hint, applies in hints.items() if applies)}]"


def _candidates(starts: list[tuple[str, str]], query: Query, rg: str | None) -> Iterator[str]:
    matches = query.name_matcher()
    for start, root in starts:
        # A pattern may name the folders between the root and `path`, and an absolute one those above the root too.
        unmatched = 0 if os.path.isabs(query.pattern) else len(root.rstrip(os.sep)) + 1
        if not os.path.isdir(start):
            yield from [start] if matches(start[unmatched:].replace(os.sep, "/")) else []
            continue
        prefix = start.rstrip(os.sep) + os.sep
        above = prefix[unmatched:].replace(os.sep, "/")
        for relative in _below(start, query, rg, above, matches):
            yield prefix + relative.replace("/", os.sep)


def _below(folder: str, query: Query, rg: str | None, above: str, matches: Callable[[str], bool]) -> Iterator[str]:
    def is_wanted(name: str) -> bool:
        return matches(above + name)

    if rg and query.text:
        found = candidates.searched(rg, folder, query)
    else:
        found = (
            (name, True)
            for name in (candidates.files(rg, folder, query) if rg else candidates.walked_files(folder, query))
        )
    listed: set[str] = set()
    for name, may_hold_it in found:
        listed.add(name)
        if (may_hold_it or conversion.needs_converting(name)) and is_wanted(name):
            yield name
    if not query.include_ignored:
        for name in filter(is_wanted, candidates.tracked_but_unlisted(folder, listed, query)):
            yield from [name] if candidates.is_regular_file(folder, name) else []


def _starts(path_access: PathAccess, given: str | None, query: Query) -> list[tuple[str, str]]:
    """Give each with its root. A nested root is searched by itself too, since an outer .gitignore may list it."""
    if given:
        place = path_access.locate_to_read(given)
        try:
            os.stat(place.real)
        except OSError as error:
            raise path_access.failure(place, given, error) from None
        return [(place.real, place.root.real)]
    path_access.require_roots()
    folders = {
        root.real for root in path_access.roots if os.path.isdir(root.real) and os.path.realpath(root.real) == root.real
    }
    if not folders:
        raise BridgeError("not_found", "The approved folders are missing.", "Ask the owner to check them.", status=404)
    query.left_out.missing_roots = [root.path for root in path_access.roots if root.real not in folders]
    return [(folder, folder) for folder in sorted(folders, key=len, reverse=True)]


def _results(
    path_access: PathAccess, paths: list[str], query: Query, rg: str | None, *, is_named: bool
) -> Iterator[tuple[str, str]]:
    """Give each line of the reply, as its file's name and the rest."""
    for path in paths:
        if query.out_of_time():
            return
        if path_access.hides(path):
            continue
        name = encodable(path).replace("\n", "\\n")
        try:
            if query.text:
                for line in _search(path_access, path, name, query, rg, is_named=is_named):
                    yield name, line[len(name) :]
            else:
                with safe_open.parent_of(path):  # It fails if a folder on the way has become a link.
                    yield name, ""
        except ReadTimedOut:
            query.timed_out = True
        except FileNotFoundError:
            continue
        except OSError:
            query.left_out.unreadable = True


def _search(
    path_access: PathAccess, path: str, name: str, query: Query, rg: str | None, *, is_named: bool
) -> Iterator[str]:
    with path_access.open_to_read(path) as file:
        until = query.deadline
        text = conversion.as_text(file, path, "", until)[0] if is_named else TextFile(file, "", until)
        if is_named and conversion.has_document_name(path) and conversion.has_gaps(text):
            query.left_out.with_gaps.append(path)
        is_shown = is_named or text.encoding is not None
        if query.regex and rg:
            found = _regex_lines(rg, path, text, query)
        else:
            found = hits.matching_lines(text, query, query.max_results + 1) if is_shown else {}
        if not is_shown:
            query.left_out.binaries += [path] if found or (not query.regex and hits.holds(text, query)) else []
            return
        if not query.text.isascii() and text.encoding and not found and not _is_all_utf8(text):
            query.left_out.other_encodings.append(path)
        # Looking for secrets takes longer than the search, so only a file that would be shown is looked at.
        if found and (secret_content.is_settings_file(path) or not path_access.secrets_in(path)):
            yield from hits.show(text, name, found, query)


def _is_all_utf8(text: TextFile) -> bool:
    try:
        deque(codecs.iterdecode(text.chunks(), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def _regex_lines(rg: str, path: str, text: TextFile, query: Query) -> hits.Hits:
    limit = query.max_results + 1
    if text.size > _MAX_DECODED_BYTES or text.encoding is None:
        # It is opened again, since rg moves the position that a shared descriptor's buffer relies on.
        with safe_open.open_file(path) as file:
            return candidates.matching_lines(rg, file, query, limit)
    if is_utf8(data := b"".join(text.chunks())):
        return candidates.matching_lines(rg, data, query, limit)
    decoded = hits.decode_block(data).encode()
    found, lines = candidates.matching_lines(rg, decoded, query, limit), decoded.split(b"\n")
    return {number: len(lines[number - 1][:offset].decode(errors="ignore")) for number, offset in found.items()}
