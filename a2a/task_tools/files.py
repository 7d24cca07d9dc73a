"""Hermes's file tools, done by the workbench's."""

import base64
import re
from collections import Counter
from typing import Any, Literal

from pydantic import Field

from a2a.task_tools.call import HermesArguments, ToolCall
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import encodable
from tools.changes import diffs
from tools.search.find import SearchReply

MAX_READ_BYTES = 80_000
MAX_DIFF_CHARACTERS = 20_000
MAX_RESULTS = 500
MAX_PICTURES = 8

_NUMBERED = re.compile(r"^(\d+)\t", re.MULTILINE)
_CUT = re.compile(r"\n\[(Cut at max_bytes|Line \d+ is cut here)\. Go on with .*start_line=(\d+)\.\]")
_HIT = re.compile(r"([:-])(\d+)[:-] (.*)", re.DOTALL)
_ADDRESS = re.compile(r"https?://|data:image/(png|jpeg|gif|webp);base64,")
"""Hermes takes anything else for a path, also another spelling of these."""
_MOVE = re.compile(r"^\*\*\* Move File:\s*(.+?)\s*->\s*(.+)$", re.MULTILINE)
_HINT = re.compile(r"^@@ (?!-\d)(.+?) @@[ \t]*$", re.MULTILINE)


class ReadFileArguments(HermesArguments):
    path: str
    offset: int = 1
    limit: int = Field(2000, ge=1)


class WriteArguments(HermesArguments):
    path: str
    content: str


class ReplaceArguments(HermesArguments):
    path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class EnvelopeArguments(HermesArguments):
    patch: str


class SearchArguments(HermesArguments):
    pattern: str
    target: Literal["content", "files", "grep", "find"] = "content"
    path: str = "."
    file_glob: str = ""
    limit: int = Field(50, ge=1)
    offset: int = Field(0, ge=0)
    output_mode: Literal["content", "files_only", "count"] = "content"
    context: int = Field(0, ge=0, le=20)


async def read_file(call: ToolCall) -> dict[str, Any]:
    asked = call.parsed(ReadFileArguments)
    first = max(asked.offset, 1)
    beyond = first + asked.limit  # One line more shows whether the file goes on.
    text = await call.gate("read", paths=[asked.path], start_line=first, end_line=beyond, max_bytes=MAX_READ_BYTES)
    text, has_more = re.subn(rf"\n{beyond}\t.*", "", encodable(text))
    rows = text.split("\n")
    is_folder = not _NUMBERED.match(text)
    has_more_entries = len(rows) > asked.limit and not rows[asked.limit].startswith("[")
    if is_folder and has_more_entries:
        text, has_more = "\n".join(rows[: asked.limit]), 1
    result: dict[str, Any] = {"truncated": False}
    if cut := _CUT.search(text):
        text, beyond = text.replace(cut[0], "" if cut[1].startswith("Cut") else " [The line is cut.]"), int(cut[2])
    if cut or has_more:
        result = {"truncated": True, "next_offset": beyond, "hint": f"Use offset={beyond} to go on."}
    return {"content": _NUMBERED.sub(r"\1|", text)} | result


async def write_file(call: ToolCall) -> dict[str, Any]:
    asked = call.parsed(WriteArguments)
    try:
        reply = await _write(call, "write_file", {"path": asked.path, "content": asked.content, "overwrite": True})
    except BridgeError as error:
        if error.code != "no_change":
            raise
        reply = {"files": [], "note": "The file held this already."}
    written = {"bytes_written": len(asked.content.encode()), "files_modified": [f["path"] for f in reply["files"]]}
    return written | _note(reply)


async def patch(call: ToolCall) -> dict[str, Any]:
    has_only_a_patch = call.arguments.get("patch") and not call.arguments.get("path")
    if call.arguments.get("mode") == "patch" or has_only_a_patch:
        reply = await _apply_envelope(call, call.parsed(EnvelopeArguments).patch)
    else:
        asked = call.parsed(ReplaceArguments)
        replacing = {"paths": [asked.path], "old": asked.old_string, "new": asked.new_string, "all": asked.replace_all}
        reply = await _write(call, "edit", replacing)
    shown = await pools.slow(
        diffs.change_with_diff, reply["change_id"], call.caller, since=False, limit=MAX_DIFF_CHARACTERS
    )
    result: dict[str, Any] = {"success": True, "diff": shown["diff"]}
    for file in reply["files"]:
        key = {"add": "files_created", "delete": "files_deleted"}.get(file["action"], "files_modified")
        result.setdefault(key, []).append(file["path"])
    return result | _note(reply)


async def search_files(call: ToolCall) -> dict[str, Any]:
    asked = call.parsed(SearchArguments)
    by_name, by_file = asked.target in ("files", "find"), asked.output_mode != "content"
    end = asked.offset + asked.limit
    query: dict[str, Any] = {"path": asked.path or ".", "max_results": min(end + 1, MAX_RESULTS)}
    if by_name:  # Hermes takes a name with no wildcard for the end of one.
        query["pattern"] = asked.pattern if set(asked.pattern) & set("*/") else f"*{asked.pattern}"
    else:
        is_regex = bool(set(asked.pattern) & set(r"\.^$*+?()[]{}|"))
        query |= {"text": asked.pattern, "regex": is_regex, "case_sensitive": True, "pattern": asked.file_glob}
        query |= {"max_results": MAX_RESULTS} if by_file else {"context": asked.context}
    found: SearchReply = await call.gate("find", **query)
    notes = found.notes
    if by_name:
        total, result = len(found.results), {"files": [name for name, _ in found.results[asked.offset : end]]}
    else:
        total, result = _hits(asked, found)
    reply: dict[str, Any] = {"total_count": total, **result}
    if total > end:
        reply |= {"truncated": True, "hint": f"There are more. Use offset={end}, or narrow the search."}
    elif any(note.startswith("[Stopped") for note in notes):
        reply |= {"truncated": True, "hint": "The search stopped at one of its bounds. Narrow it."}
    left_out = [note.strip("[]") for note in notes if not note.startswith(("[Stopped", "[No matches"))]
    return reply | ({"note": " ".join(left_out)} if left_out else {})


async def as_address(call: ToolCall, picture: str) -> str:
    """Give an address for a picture that Hermes is to see. Hermes would read a path with its own rights."""
    if _ADDRESS.match(picture):
        return picture
    seen = await call.gate("view_image", path=picture.removeprefix("file://"))
    return f"data:{seen.mime_type};base64,{base64.b64encode(seen.data).decode()}"


async def _apply_envelope(call: ToolCall, envelope: str) -> dict[str, Any]:
    """To Hermes, the words in `@@ … @@` are a hint, which need not stand in the file."""
    envelope = _MOVE.sub(r"*** Update File: \1\n*** Move to: \2", envelope)
    try:
        return await _write(call, "apply_patch", {"patch": _HINT.sub(r"@@ \1", envelope), "create_dirs": True})
    except BridgeError as error:
        if error.code != "patch_mismatch" or not _HINT.search(envelope):
            raise
    return await _write(call, "apply_patch", {"patch": _HINT.sub("@@", envelope), "create_dirs": True})


async def _write(call: ToolCall, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Make a patch. One that needs the owner's yes is repeated until it has an answer."""
    while call.seconds_left > 0:
        reply: dict[str, Any] = await call.gate(tool, **arguments)
        if "approval" not in reply:
            return reply
    raise BridgeError("approval_pending", "It still waits for the owner.", "Repeat the call.", retryable=True)


def _hits(asked: SearchArguments, found: SearchReply) -> tuple[int, dict[str, Any]]:
    """Give how many results there are, and the page of them that was asked for."""
    page = slice(asked.offset, asked.offset + asked.limit)
    lines: list[dict[str, Any]] = []
    hits: list[dict[str, Any]] = []
    for name, rest in found.results:
        if parts := _HIT.fullmatch(rest):
            lines.append({"path": name, "line": int(parts[2]), "content": parts[3]})
            if parts[1] == ":":
                hits.append(lines[-1])
    counts = Counter(hit["path"] for hit in hits)
    if asked.output_mode == "files_only":
        return len(counts), {"files": list(counts)[page]}
    if asked.output_mode == "count":
        return len(counts), {"counts": dict(list(counts.items())[page])}
    reach = range(-asked.context, asked.context + 1)
    wanted = {(hit["path"], hit["line"] + step) for hit in hits[page] for step in reach}
    return len(hits), {"matches": [line for line in lines if (line["path"], line["line"]) in wanted]}


def _note(reply: dict[str, Any]) -> dict[str, str]:
    return {"note": reply["note"]} if "note" in reply else {}
