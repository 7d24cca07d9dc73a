"""Reading JSON-RPC lines, carrying each to the server on a thread of its own, and writing the answers."""

import argparse
import json
import os
import re
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.relay import greeting, launch, notices
from hermesbridge.relay.link import Headers, RelayedCall, ServerLink, stated_version

MAX_LINE_BYTES = 1024 * 1024
MAX_CALLS = 200
MAX_STREAMS = 8
PIPED_SECONDS = 0.5
BATCHING_REVISION = "2025-03-26"

PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR, SERVER_ERROR = -32700, -32600, -32603, -32000
_ID = re.compile(rb'"id"\s*:\s*(\d{1,18}|"[\w.:-]{1,100}")')


class Relay:
    def __init__(self, link: ServerLink, headers: Headers) -> None:
        self._link, self._headers = link, headers
        self._greeting = greeting.Greeting(link.client)
        self._writing = threading.Lock()
        self._slots = threading.Semaphore(MAX_CALLS)
        self._calls: dict[RelayedCall, threading.Thread] = {}
        self._streams: dict[RelayedCall, threading.Thread] = {}

    def run(self) -> None:
        """Carry messages until the input ends."""
        while line := sys.stdin.buffer.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                self._refuse_long(line)
            elif line.strip():
                self._take(line)
        self._leave()

    def _leave(self) -> None:
        """Wait only for the calls that came just before the end of input, as from a script, and while it still reads.

        A client that quits leaves older calls behind. Hanging up on them keeps their output for its next start.
        """
        ended = time.monotonic()
        for stream in self._streams.copy():
            stream.drop()
        for call in self._calls.copy():
            if ended - call.began > PIPED_SECONDS:
                call.drop()
        for call, thread in self._calls.copy().items():
            while thread.is_alive() and not call.dropped.is_set() and _has_a_reader():
                thread.join(0.05)

    def _take(self, line: bytes) -> None:
        line = line.removeprefix(b"\xef\xbb\xbf")
        try:
            message = json.loads(line.decode())
        except (ValueError, RecursionError):
            return self._error(None, PARSE_ERROR, "That line is not JSON in UTF-8. Send one message a line.")
        match message:
            case [_, *_] if self._headers.version == BATCHING_REVISION:
                self._start(self._calls, RelayedCall(), partial(self._carry_batch, line))
            case {"result": _} | {"error": _}:
                pass  # The server asks nothing, so no answer is awaited.
            case {"method": str(), "id": call_id} if type(call_id) not in (int, str):
                self._error(None, INVALID_REQUEST, "A request's id must be a string or a whole number.")
            case {"method": "subscriptions/listen", "id": call_id} if stated_version(message):
                self._listen(call_id, line, self._headers.of(message))
            case {"method": str(), "id": call_id} if greeting.is_opening(message):
                self._start(self._calls, RelayedCall(call_id), partial(self._greet, line, message))
            case {"method": str(), "id": call_id}:
                self._start(self._calls, RelayedCall(call_id), partial(self._carry, line, message))
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as call_id}}:
                for call in self._calls | self._streams:
                    if call.id == call_id:
                        call.drop()
            case {"method": "notifications/initialized"} if self._headers.version and not self._streams:
                self._listen(None, None, self._headers.of(message))
            case {"method": str()}:
                pass  # A stateless server has no use for other notifications.
            case _:
                call_id = message.get("id") if isinstance(message, dict) else None
                self._error(call_id, INVALID_REQUEST, "Send one JSON-RPC object with a method, not a batch.")
        return None

    def _listen(self, call_id: object, body: bytes | None, headers: dict[str, str]) -> None:
        if len(self._streams) >= MAX_STREAMS:
            self._error(call_id, INVALID_REQUEST, f"{MAX_STREAMS} subscriptions are open. Cancel one first.")
        else:
            follow = partial(notices.follow, self._link, body, headers, self._write, self._greeting.was_given)
            self._start(self._streams, RelayedCall(call_id), follow)

    def _start(
        self, group: dict[RelayedCall, threading.Thread], call: RelayedCall, work: Callable[[RelayedCall], None]
    ) -> None:
        def run() -> None:
            try:
                work(call)
            finally:
                del group[call]
                self._slots.release()

        self._slots.acquire()
        thread = group[call] = threading.Thread(target=run, daemon=True)
        thread.start()

    def _greet(self, line: bytes, message: dict[str, Any], call: RelayedCall) -> None:
        """Answer an opening request from memory if the server must first start, and otherwise as any other."""
        revision = stated_version(message) or self._headers.version
        if result := None if self._headers.is_below_a_worker else self._greeting.recall(message, revision):
            launch.start_in_background()
            answer = {"result": result}
        elif "result" in (answer := self._ask(line, message, call)):
            self._greeting.remember(message, revision, answer["result"])
        if message["method"] == "initialize" and "result" in answer:
            self._headers.version = answer["result"]["protocolVersion"]
        self._answer(call, answer)

    def _carry(self, line: bytes, message: dict[str, Any], call: RelayedCall) -> None:
        self._answer(call, self._ask(line, message, call))

    def _ask(self, line: bytes, message: dict[str, Any], call: RelayedCall) -> dict[str, Any]:
        is_call = message["method"] == "tools/call"
        try:
            return _parse(*self._link.post(call, line, self._headers.of(message), repeatable=not is_call))
        except BridgeError as error:
            if not call.dropped.is_set():
                sys.stderr.write(f"{error.message}\n")
            if is_call:
                block = {"type": "text", "text": json.dumps(error.as_json())}
                return {"result": {"content": [block], "isError": True, "resultType": "complete"}}
            code = INTERNAL_ERROR if stated_version(message) else SERVER_ERROR
            return {"error": {"code": code, "message": error.message}}

    def _answer(self, call: RelayedCall, answer: dict[str, Any]) -> None:
        if not call.dropped.is_set():
            self._write({"jsonrpc": "2.0"} | answer | {"id": call.id})  # An error about the whole request has no id.

    def _carry_batch(self, line: bytes, call: RelayedCall) -> None:
        try:
            status, body = self._link.post(call, line, self._headers.of({"method": "batch"}), repeatable=False)
            if status != 202:
                self._write(json.loads(body) if status == 200 else _parse(status, body))
        except BridgeError as error:
            if not call.dropped.is_set():
                self._error(None, SERVER_ERROR, error.message)

    def _refuse_long(self, start: bytes) -> None:
        end = start
        while not end.endswith(b"\n") and (more := sys.stdin.buffer.readline(MAX_LINE_BYTES)):
            end = end[-200:] + more
        # Clients put the id first or last. Without it, the caller would wait for its own timeout.
        found = _ID.search(start[:100]) or _ID.search(end[-100:])
        call_id = None
        with suppress(ValueError):
            call_id = json.loads(found[1]) if found else None
        self._error(call_id, INVALID_REQUEST, "That message is over 1 MiB. Send less at a time.")

    def _error(self, call_id: object, code: int, text: str) -> None:
        call_id = call_id if type(call_id) in (int, str) else None
        self._write({"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": text}})

    def _write(self, message: object) -> None:
        with self._writing, suppress(OSError):
            sys.stdout.buffer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
            sys.stdout.buffer.flush()


def _parse(status: int, body: bytes) -> dict[str, Any]:
    """Give the server's JSON-RPC answer, or raise the refusal that came in its place."""
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if isinstance(answer, dict) and "jsonrpc" in answer:
        return answer
    if status == 401:
        remedy = f"See `{program.NAME} client list`; `{program.NAME} client rotate NAME` writes a new one."
        raise BridgeError("unauthorized", "The bridge does not accept this client's token.", remedy)
    match answer:
        case {"error": {"code": str(code), "message": str(refusal)}}:
            raise BridgeError(code, refusal)
    raise BridgeError("bridge_internal", f"The bridge answered HTTP {status}.", "See its logs/server.log.")


def _has_a_reader() -> bool:
    """Tell whether the other end of the output is still open. Windows cannot tell without writing."""
    if sys.platform == "win32":
        return True
    watch = select.poll()
    watch.register(sys.stdout, select.POLLOUT)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{message.capitalize()}. Run `{self.prog} --client NAME`.\n")


def main(arguments: list[str]) -> int:
    parser = _Parser(prog=f"{program.NAME} stdio", description="Serve MCP on stdin and stdout, as one client.")
    parser.add_argument("--client", required=True, metavar="NAME", help="the client whose token and grants apply")
    parser.add_argument(
        "--follow-cwd", action="store_true", help="if started inside a root, take relative paths from this folder"
    )
    options = parser.parse_args(arguments)
    link = ServerLink(os.path.basename(options.client))
    try:
        link.token()
        Relay(link, Headers(follow_cwd=options.follow_cwd)).run()
    except BridgeError as error:
        sys.stderr.write(f"{error.message}\n")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
