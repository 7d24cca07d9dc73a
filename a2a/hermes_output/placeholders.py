"""What Hermes says in place of an answer, on every backend."""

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


def is_placeholder(reply: str) -> bool:
    return _PLACEHOLDER.search(reply.strip()) is not None


def explain(reply: str) -> str:
    """Give the error that a placeholder stands for."""
    return f"Hermes ended without a whole answer: {reply.strip()[-500:] or 'its reply was empty.'}"
