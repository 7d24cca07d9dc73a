"""The fixed texts in Hermes's replies and transcripts: placeholders for an answer, notices, and a question's mark."""

import re

# Hermes 0.19 gives these in place of an answer, and still calls the turn completed.
_PLACEHOLDER = re.compile(
    r"\A(\(empty\)(\Z|\n\n⚠️)|\Z|(First r|R)esponse truncated due to output length limit\Z"
    r"|Model generated invalid tool call: |Incomplete REASONING_SCRATCHPAD after "
    r"|Codex response remained incomplete after |Stream repeatedly dropped mid tool-call "
    r"|I apologize, but I encountered (repeated errors|an error while processing the model response): "
    r"|I reached the (iteration limit and|maximum iterations \(\d+\) but) couldn't "
    r"|I stopped retrying \S+ because it hit the tool-call guardrail "
    r"|⚠️ \*\*Thinking Budget Exhausted|Operation interrupted[:. ])"
    r"|(\A|\n\n)⚠️ No reply: [^\n]*\Z"
)
AFTER_UNFINISHED = "[The request before this one was cancelled or cut off. It is not to be resumed.]\n\n"
CORRECTION_MARK = "[OUT-OF-BAND USER MESSAGE"
"""Hermes puts this before a correction."""
# What Hermes writes as the user, to make its model go on with the same turn.
OUT_OF_STEPS = "You've reached the maximum number of tool-calling iterations allowed."
NUDGES = (
    "[System: Your previous ",
    "[System: The previous response ",
    "[System: Continue now.",
    "[Your active task list was preserved ",
    OUT_OF_STEPS,
    CORRECTION_MARK,
)
# How a row begins that stands for the turns which Hermes has compressed away. It may have either role.
SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")
_PICTURE = "\n[screenshot]"
INPUT_MARK = "[INPUT_REQUIRED]"
ASK_FOR_MARK = (
    f"If you cannot go on without an answer or a decision from the sender, begin your reply with {INPUT_MARK} "
    "and then ask. Never write that mark otherwise."
)


def is_placeholder(reply: str) -> bool:
    return _PLACEHOLDER.search(reply.strip()) is not None


def explain_placeholder(reply: str) -> str:
    """Give the error that a placeholder stands for."""
    return f"Hermes ended without a whole answer: {reply.strip()[-500:] or 'its reply was empty.'}"


def as_submitted(stored: str) -> str:
    """Take off what was added to a prompt on its way: the bridge's notice, and Hermes's stand-ins for pictures."""
    while stored.endswith(_PICTURE):
        stored = stored.removesuffix(_PICTURE)
    return stored.removeprefix(AFTER_UNFINISHED)


def question_in(reply: str) -> str | None:
    """Give the reply without its mark, if it opens with one."""
    text = reply.lstrip()
    opening, rest = text[: len(INPUT_MARK)], text[len(INPUT_MARK) :]
    return rest.lstrip() if opening.upper() == INPUT_MARK else None


class MarkFilter:
    """Takes the mark off the start of one streamed message, however it is split."""

    def __init__(self) -> None:
        self._held: str | None = ""

    def feed(self, piece: str) -> str:
        if self._held is None:
            return piece
        text = self._held = self._held + piece
        question = question_in(text)
        if question == "" or INPUT_MARK.startswith(text.lstrip().upper()):
            return ""
        self._held = None
        return text if question is None else text.removesuffix(text.lstrip()) + question
