"""The mark by which a run's reply says that it is a question."""

INPUT_MARK = "[INPUT_REQUIRED]"
ASK_FOR_MARK = (
    f"If you cannot go on without an answer or a decision from the sender, begin your reply with {INPUT_MARK} "
    "and then ask. Never write that mark otherwise."
)


def question_in(reply: str) -> str | None:
    """Give the reply without its mark, if it opens with one."""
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
