"""A task's steps in words, from the lines of Hermes's transcript."""

import json
from dataclasses import dataclass
from typing import Any

from a2a import hermes_markers
from a2a.hermes_db import TranscriptLine
from hermesbridge.lib.text import clip

SHOWN_CHARACTERS = 2000
_SUBJECTS = ("command", "pattern", "query", "url", "path", "title", "goal", "name")
_REFUSALS = ("approval_denied", "approval_lapsed", "not_allowed", "command_not_allowed")


@dataclass(frozen=True)
class ShownStep:
    number: int
    heading: str
    subject: str
    asked: str = ""
    answer: str = ""
    fault: str = ""
    """How it went wrong, in a word or two."""


def shown(line: TranscriptLine) -> ShownStep:
    if line.role != "call":
        heading, text = _speech(line)
        return ShownStep(line.number, heading, clip(text, 200), answer=clip(text, SHOWN_CHARACTERS))
    arguments, result = _fields_in(line.text), _fields_in(line.result)
    asked = _as_lines(arguments) or line.text
    subject = next((str(arguments[name]) for name in _SUBJECTS if arguments.get(name)), asked)
    return ShownStep(
        line.number,
        line.tool,
        clip(subject, 200),
        clip(asked, SHOWN_CHARACTERS),
        clip(_as_lines(result) or line.result, SHOWN_CHARACTERS),
        _fault_in(result),
    )


def _speech(line: TranscriptLine) -> tuple[str, str]:
    """Give a heading and a text, without the marks that are meant for programs."""
    if line.text.startswith(hermes_markers.CORRECTION_MARK):
        return "Is corrected", "\n".join(line.text.splitlines()[1:-1]) or line.text
    if line.role == "compression":
        return "Compresses", line.text
    if line.role == "user":
        return "Is told", line.text
    if question := hermes_markers.question_in(line.text):
        return "Asks", question
    return "Says", line.text


def _fields_in(text: str) -> dict[str, Any]:
    """Hermes may put words of its own after a tool's JSON."""
    try:
        value = json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _as_lines(fields: dict[str, Any]) -> str:
    lines = []
    for name, value in fields.items():
        if value in (None, "", [], {}):
            continue
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        gap = "\n" if "\n" in text else " "
        lines.append(f"{name.replace('_', ' ')}:{gap}{text.rstrip()}")
    return "\n".join(lines)


def _fault_in(result: dict[str, Any]) -> str:
    if result.get("code") in _REFUSALS or result.get("status") == "blocked":
        return "Denied"
    if result.get("error") or result.get("success") is False:
        return "Failed"
    if isinstance(result.get("exit_code"), int) and result["exit_code"] != 0:
        return f"Exit code {result['exit_code']}"
    return ""
