"""What a chat is told. Whatever the bridge did not write itself goes in a quoted part, masked and revealed."""

import re
from copy import copy
from dataclasses import dataclass

from hermesbridge.approvals import queue
from hermesbridge.hermes_plugin.chat_terms import MAX_LENGTHS, Part, length
from hermesbridge.lib import redaction, visible
from hermesbridge.lib.secret_shapes import REDACTED
from hermesbridge.lib.text import clip, digest
from hermesbridge.models import Approval

MAX_READ_CHARACTERS = 20_000
"""No more of a text is searched for secrets. It is several times what any message holds."""
EXCERPT_CHARACTERS = 600

_PLAIN = r"[\w.+/=:@~%,^!-]"
_PLAIN_WORD = re.compile(rf""""{_PLAIN}*+"|'{_PLAIN}*+'|{_PLAIN}++""")
_ELSEWHERE = "so it can be approved only in the admin or a terminal."


@dataclass(frozen=True)
class ShownRequest:
    parts: list[Part]
    is_whole: bool
    """The owner sees all that a yes would allow."""


def own(text: str) -> Part:
    return Part(text, is_quoted=False)


def quoted(text: str, platform: str) -> Part:
    shown = visible.revealed(_masked(text))
    if platform == "discord":  # It has only fences, and a backtick could end one.
        shown = shown.replace("`", "\\u0060")
    return Part(shown if shown.strip() else "(nothing)", is_quoted=True)


def excerpt(text: str, platform: str) -> Part:
    return Part(clip(quoted(text, platform).text, EXCERPT_CHARACTERS), is_quoted=True)


def fingerprint(approval: Approval) -> str:
    """It changes when the owner would have to read the request again."""
    return digest(repr((_subjects(approval), _facts(approval))))


def request(approval: Approval, code: str, platform: str) -> ShownRequest:
    subjects, facts = _subjects(approval), _facts(approval)
    texts, heading = [*subjects, facts], own(f"A request to {approval.verb} this:")
    body, no = [quoted(text, platform) for text in texts], f"Deny: /no_{code}"
    lapse = f"It lapses at {(approval.approve_by or approval.lapses_at).astimezone():%H:%M %Z}."
    answers = own(f"Approve once: /yes_{code}\n\n{no}\n\n{lapse}")
    is_read_whole = all(len(text) <= MAX_READ_CHARACTERS for text in texts)
    if not is_read_whole or length([heading, *body, answers]) > MAX_LENGTHS[platform]:
        why = f"It is too long to show whole, {_ELSEWHERE}"
    elif any(map(_hides_more_than_words, subjects)):
        why = f"What is masked as a secret could be code, {_ELSEWHERE}"
    elif not approval.can_approve:
        return ShownRequest(_fitted([heading, *body, own(f"It can only be denied.\n\n{no}")], platform), False)
    else:
        return ShownRequest([heading, *body, answers], True)
    return ShownRequest(_fitted([heading, *body, own(f"{why}\n\n{no}\n\n{lapse}")], platform), False)


def outcome(approval: Approval, platform: str) -> Part:
    masked = copy(approval)
    masked.command = _masked(approval.command)  # Before it is cut short, which could hide a secret's shape.
    return excerpt(queue.outcome(masked), platform)


def _subjects(approval: Approval) -> list[str]:
    return [approval.command, approval.diff] if approval.diff else [approval.command]


def _facts(approval: Approval) -> str:
    facts = [("From", approval.asker.rstrip(",")), ("Task", approval.task), ("Project", approval.project)]
    facts += [("Folder", approval.folder), ("Why", approval.reason), ("Rights", " ".join(approval.rights))]
    return "\n".join(f"{label}: {visible.one_line(text)}" for label, text in facts if text)


def _masked(text: str) -> str:
    return redaction.secrets_in(text[:MAX_READ_CHARACTERS])


def _hides_more_than_words(text: str) -> bool:
    """A secret is also known by its place, and a client could put `$(…)` or a whole script there."""
    versions = (text, _masked(text))
    before, after = (_PLAIN_WORD.sub("", each.replace(REDACTED, "x")) for each in versions)
    return before != after


def _fitted(parts: list[Part], platform: str) -> list[Part]:
    """Shorten the longest part until the message fits."""
    while length(parts) > MAX_LENGTHS[platform]:
        longest = max(parts, key=lambda part: len(part.text))
        parts[parts.index(longest)] = longest._replace(text=clip(longest.text, len(longest.text) * 3 // 4))
    return parts
