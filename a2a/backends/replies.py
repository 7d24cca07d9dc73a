"""What the text of a run's reply means. No Django here."""

import re

INPUT_MARK = "[INPUT_REQUIRED]"
ASK_FOR_MARK = (
    f"If you cannot go on without an answer or a decision from the sender, begin your reply with {INPUT_MARK} "
    "and then ask. Never write that mark otherwise."
)

# Hermes 0.19 gives these in place of an answer, and still calls the run completed.
_PLACEHOLDER = re.compile(
    r"\A(\(empty\)\Z|\Z|(First r|R)esponse truncated due to output length limit\Z"
    r"|Model generated invalid tool call: |Incomplete REASONING_SCRATCHPAD after "
    r"|Codex response remained incomplete after |Stream repeatedly dropped mid tool-call "
    r"|I apologize, but I encountered (repeated errors|an error while processing the model response): "
    r"|⚠️ \*\*Thinking Budget Exhausted|Operation interrupted[:. ])"
    r"|(\A|\n\n)⚠️ No reply: [^\n]*\Z"
)


def is_placeholder(reply: str) -> bool:
    return _PLACEHOLDER.search(reply.strip()) is not None


def question_in(reply: str) -> str | None:
    """The reply without its mark, if it opens with one."""
    text = reply.lstrip()
    return text[len(INPUT_MARK) :].lstrip() if text[: len(INPUT_MARK)].upper() == INPUT_MARK else None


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
