"""One search over a client's roots: candidates from `rg` or a walk, each checked before anything of it is shown."""

import codecs
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from tools.access import autorun, secret_content
from tools.access.paths import PathAccess
from tools.documents import conversion, notebook
from tools.fs import disk, safe_open
from tools.fs.text import ReadTimedOut, TextFile
from tools.git import repository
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
        paths = _documents_last(paths)

    shown: list[tuple[str, str]] = []
    count = size = 0
    note = ""
    for name, rest in _results(path_access, paths, query, rg, is_named=is_named):
        if not rest.startswith("-"):  # That is a line of context.
            count += 1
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
        note = _no_matches(query, paths, [] if is_named else [start for start, _ in starts])
    notes = list(filter(None, [note, *query.left_out.notes(path_access.shown)]))
    found = SearchReply("\n".join([*(name + rest for name, rest in shown), *notes]))
    found.results, found.notes = shown, notes
    return found


def files_holding(path_access: PathAccess, glob: str, text: str) -> list[str]:
    """List the files that a glob names, as in a shell, and that hold a text. It raises unless the list is whole."""
    folder = os.path.dirname(re.split(r"[*?{]", glob)[0])
    start = path_access.locate_folder(folder or ".")
    text = text.replace("\r\n", "\n")
    query = Query(glob[len(folder) :], max(text.split("\n"), key=len)[:1000], case_sensitive=True)
    matches, found = query.name_matcher(is_anchored=True), []
    for name in sorted(set(_below(start.real, query, safe_which.find("rg"), "", matches))):
        path = os.path.join(start.real, name.replace("/", os.sep))
        if query.out_of_time() or path_access.hides(path):
            continue
        try:
            with safe_open.open_file(path) as file:
                if _holds(path, TextFile(file), text, query) and not path_access.secrets_in(path):
                    found.append(path_access.shown(path))
        except OSError:
            query.left_out.unreadable = True
    if query.timed_out or query.left_out.unreadable or query.left_out.out_of_memory:
        cause = f"Not every file of {clip(glob, 300)} could be searched, so nothing was changed."
        raise BridgeError("unreadable", cause, "Give a narrower glob, or name the files.")
    return found


def _holds(path: str, file: TextFile, text: str, query: Query) -> bool:
    if file.encoding is None:
        return False
    if file.size > _MAX_DECODED_BYTES:
        return bool(hits.matching_lines(file, query, 1))
    whole = b"".join(file.chunks()).decode(errors="replace").replace("\r\n", "\n")
    return text in whole or (path.lower().endswith(".ipynb") and notebook.has_in_a_cell(whole, text))


def _documents_last(paths: list[str]) -> list[str]:
    """Converting takes long, so the documents come after the other files, and the smallest first."""

    def size(path: str) -> int:
        status = disk.status_of(path)
        return status.st_size if status else 0

    documents = sorted(filter(conversion.has_document_name, paths), key=size)
    return [*filterfalse(conversion.has_document_name, paths), *documents]


def _no_matches(query: Query, searched: list[str], folders: list[str]) -> str:
    sentences = ["No matches."]
    if query.pattern and "*" not in query.pattern:
        sentences.append("pattern matches whole file names: try *PART*, or FOLDER/ for a folder's files.")
    if re.search(r"\A!|\A[^{]*[,|]", query.pattern):
        sentences.append("pattern is one glob, with no !: write choices as *.{py,ts}.")
    if not query.regex and re.search(r"[|\\^]|\.[*+]", query.text):
        sentences.append("text is literal unless regex is true.")
    if " " in query.text and any(map(conversion.has_document_name, searched)):
        sentences.append("In a document, a line break or a mark may split the text: try a short word.")
    if query.met_gitignore and not query.include_ignored:
        sentences.append("Files in .gitignore need include_ignored.")
    if any(entry.is_symlink() for folder in folders for entry in autorun.entries(folder)):
        sentences.append("Links are skipped, unless given as path.")
    return f"[{' '.join(sentences)}]"


def _candidates(starts: list[tuple[str, str]], query: Query, rg: str | None) -> Iterator[str]:
    matches = query.name_matcher()
    for start, root in starts:
        # A pattern may name the folders between the root and `path`, and an absolute one those above the root too.
        unmatched = 0 if os.path.isabs(query.pattern) else len(root.rstrip(os.sep)) + 1
        if not os.path.isdir(start):
            if matches(start[unmatched:].replace(os.sep, "/")):
                yield start
            continue
        prefix = start.rstrip(os.sep) + os.sep
        above = prefix[unmatched:].replace(os.sep, "/")
        for relative in _below(start, query, rg, above, matches):
            yield prefix + relative.replace("/", os.sep)


def _below(folder: str, query: Query, rg: str | None, above: str, matches: Callable[[str], bool]) -> Iterator[str]:
    def is_wanted(name: str) -> bool:
        return matches(above + name)

    listed: set[str] = set()
    for name, may_hold_it in candidates.listed(rg, folder, query):
        listed.add(name)
        if (may_hold_it or conversion.has_document_name(name)) and is_wanted(name):
            yield name
    has_own_rules = any(name.endswith(".gitignore") for name in listed)
    query.met_gitignore |= has_own_rules or repository.top_of(folder) is not None
    if not query.include_ignored:
        for name in filter(is_wanted, candidates.tracked_but_unlisted(folder, listed, query)):
            if candidates.is_regular_file(folder, name):
                yield name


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
        is_document = bool(query.text) and not is_named and conversion.has_document_name(path)
        if is_document and time.monotonic() > query.deadline:
            if not path_access.hides(path):
                query.left_out.unreached.append(path)
            continue
        if query.out_of_time() or path_access.hides(path):
            continue
        name = encodable(path_access.shown(path)).replace("\n", "\\n")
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
        except BridgeError as error:
            if not is_document or error.code not in ("busy", "too_large", "unreadable_document"):
                raise
            if time.monotonic() > query.deadline:
                query.left_out.unreached.append(path)
            else:
                query.left_out.unconverted.append(path)


def _search(
    path_access: PathAccess, path: str, name: str, query: Query, rg: str | None, *, is_named: bool
) -> Iterator[str]:
    with path_access.open_to_read(path) as file:
        if is_named or conversion.has_document_name(path):
            text, _ = conversion.as_text(file, path, "", query.deadline)
            if conversion.has_document_name(path) and conversion.has_gaps(text):
                query.left_out.with_gaps.append(path)
        else:
            text = TextFile(file, "", query.deadline)
        if text.encoding is None and not is_named:
            if _binary_matches(path, text, query, rg):
                query.left_out.binaries.append(path)
            return
        if query.regex and rg:
            found = _regex_lines(rg, path, text, query)
        else:
            found = hits.matching_lines(text, query, query.max_results + 1)
        if not found and not query.text.isascii() and _may_be_misread(text):
            query.left_out.other_encodings.append(path)
        # Looking for secrets takes longer than the search, so only a file that would be shown is looked at.
        if found and (secret_content.is_settings_file(path) or not path_access.secrets_in(path)):
            yield from hits.show(text, name, found, query)


def _binary_matches(path: str, text: TextFile, query: Query, rg: str | None) -> bool:
    if query.regex and rg:
        return bool(_regex_lines(rg, path, text, query))
    return hits.holds(text, query)


def _may_be_misread(text: TextFile) -> bool:
    if text.encoding is None:
        return False
    if text.encoding.is_guess:
        return True
    try:
        deque(codecs.iterdecode(text.chunks(), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return True
    return False


def _regex_lines(rg: str, path: str, text: TextFile, query: Query) -> hits.Hits:
    limit = query.max_results + 1
    if text.size > _MAX_DECODED_BYTES or text.encoding is None:
        # It is opened again, since rg moves the position that a shared descriptor's buffer relies on.
        with safe_open.open_file(path) as file:
            return candidates.matching_lines(rg, file, query, limit)
    return candidates.matching_lines(rg, b"".join(text.chunks()), query, limit)
