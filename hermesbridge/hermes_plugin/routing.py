"""Putting each tool call of a confined turn to the bridge, which does the work, lets Hermes do it, or refuses.

Hermes's own hooks would not do: when one of them fails, the tool runs.
"""

import http.client
import json
import select
import time
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

from . import descriptions, turns
from .terms import ROUTED, TOOL_ROUTE, Terms, failure

MAX_REQUEST_BYTES = 1024 * 1024
MAX_REPLY_BYTES = 128 * 1024 * 1024
RESTART_SECONDS = 30
"""A call waits this long for a bridge that is not listening."""
SILENCE_SECONDS = 410
"""The bridge answers sooner than this, and Hermes gives up on a tool a little later."""
POLL_SECONDS = 0.1

Run = Callable[[dict[str, Any]], Any]

_let_through: ContextVar[str] = ContextVar("let_through", default="")
"""The bridge has allowed the call of this tool that is under way. One call can pass both wraps."""


class _Unanswered(Exception):
    """Its text is the tool's error."""


def attach() -> None:
    middleware = import_module("hermes_cli.middleware")
    turns.wrap(middleware, "run_tool_execution_middleware", _execute)
    turns.wrap(middleware, "apply_llm_request_middleware", descriptions.correct)
    turns.wrap(import_module("tools.registry").ToolRegistry, "dispatch", _dispatch)


def _execute(stock: Callable[..., Any], name: str, arguments: dict[str, Any], *more: Any, **context: Any) -> Any:
    """Put to the bridge each call that is not routed, also of the tools that run inside the agent."""
    terms = turns.confined()
    if terms is None or name in ROUTED:
        return stock(name, arguments, *more, **context)
    return _put_to_the_bridge(terms, name, arguments, lambda allowed: stock(name, allowed, *more, **context))


def _dispatch(stock: Callable[..., Any], registry: Any, name: str, arguments: dict[str, Any], **context: Any) -> Any:
    """The routed tools are answered only here, when the owner's own hooks and the run's events have seen them."""
    terms = turns.current()
    if terms is None:
        return stock(registry, name, arguments, **context)
    if not terms.confined and not terms.bridge_tool(name, descriptions.toolset_of(name)):
        return stock(registry, name, arguments, **context)
    return _put_to_the_bridge(terms, name, arguments, lambda allowed: stock(registry, name, allowed, **context))


def _put_to_the_bridge(terms: Terms, name: str, arguments: dict[str, Any], run: Run) -> Any:
    if _let_through.get() == name and name != "delegate_task":  # A subagent may inherit that mark.
        return run(arguments)
    call: dict[str, Any] = {"name": name, "toolset": descriptions.toolset_of(name), "arguments": arguments}
    if name == "skill_view":
        call["runs_shell"] = bool(import_module("agent.skill_preprocessing").load_skills_config().get("inline_shell"))
    if name in ("read_file", "search_files") and arguments.get("path") in terms.overflow_files:
        call["reads_overflow"] = True
    try:
        answer = _ask(terms, call)
    except _Unanswered as problem:
        return json.dumps(failure(name, str(problem)))
    if "run" not in answer:
        return json.dumps(answer["result"], ensure_ascii=False)
    before = _let_through.set(name)
    try:
        result = run(answer["run"])
        return descriptions.corrected_listing(terms, result) if name in ("tool_describe", "tool_search") else result
    finally:
        _let_through.reset(before)


def _ask(terms: Terms, call: dict[str, Any]) -> dict[str, Any]:
    body = json.dumps(call, ensure_ascii=False).encode(errors="replace")
    if len(body) > MAX_REQUEST_BYTES:
        body = json.dumps(call | {"arguments": None}).encode()
    with closing(_connect(terms)) as connection:
        try:
            connection.request("POST", TOOL_ROUTE, body, {"Authorization": f"Bearer {terms.token}"})
            deadline = time.monotonic() + SILENCE_SECONDS
            while not select.select([connection.sock], [], [], POLL_SECONDS)[0] and time.monotonic() < deadline:
                _require_uninterrupted()  # Hanging up ends the command, or withdraws the question.
            answer: dict[str, Any] = json.loads(connection.getresponse().read(MAX_REPLY_BYTES))
            if not answer.keys() & {"run", "result"}:
                raise _Unanswered(answer["error"]["message"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError, http.client.HTTPException):
            raise _Unanswered("The bridge stopped during this call. Check what it did before you repeat it.") from None
    _require_uninterrupted()
    return answer


def _connect(terms: Terms) -> http.client.HTTPConnection:
    deadline = time.monotonic() + RESTART_SECONDS
    while time.monotonic() < deadline:
        _require_uninterrupted()
        port = terms.port
        with suppress(OSError, ValueError, LookupError, TypeError):
            port = int(json.loads(Path(terms.server_file).read_bytes())["port"])
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=RESTART_SECONDS)
        with suppress(OSError):
            connection.connect()
            return connection
        time.sleep(POLL_SECONDS)
    raise _Unanswered("The bridge cannot be reached, so nothing ran. Stop, and tell the user.")


def _require_uninterrupted() -> None:
    if import_module("tools.interrupt").is_interrupted():
        raise _Unanswered("This turn was interrupted.")
