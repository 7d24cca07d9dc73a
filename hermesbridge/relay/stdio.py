"""Reading JSON-RPC lines, carrying each to the server on a thread of its own, and writing the answers."""

import argparse
import base64
import json
import os
import re
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.relay.link import Link

MAX_LINE_BYTES = 1024 * 1024
MAX_CALLS = 200

PARSE_ERROR, INVALID_REQUEST, SERVER_ERROR = -32700, -32600, -32000
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_ID = re.compile(rb'"id"\s*:\s*(\d{1,18}|"[\w.:-]{1,100}")')


class Relay:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._version = ""
        self._serves_a_worker = _is_below_a_worker()
        self._writing = threading.Lock()
        self._slots = threading.Semaphore(MAX_CALLS)

    def run(self) -> None:
        """Until stdin ends and every call has its answer."""
        while line := sys.stdin.buffer.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                self._refuse_long(line)
            elif line.strip():
                self._take(line)
        for _ in range(MAX_CALLS):
            self._slots.acquire()

    def _take(self, line: bytes) -> None:
        line = line.removeprefix(b"\xef\xbb\xbf")
        try:
            message = json.loads(line.decode())
        except (ValueError, RecursionError):
            return self._error(None, PARSE_ERROR, "That line is not JSON in UTF-8. Send one message a line.")
        if isinstance(message, dict) and ("result" in message or "error" in message):
            return None  # The server asks nothing, so no answer is awaited.
        if not isinstance(message, dict) or not isinstance(message.get("method"), str):
            call_id = message.get("id") if isinstance(message, dict) else None
            return self._error(call_id, INVALID_REQUEST, "Send one JSON-RPC object with a method, not a batch.")
        if "id" not in message:
            return None  # A stateless server has no use for notifications.
        if type(message["id"]) not in (int, str):
            return self._error(None, INVALID_REQUEST, "A request's id must be a string or a whole number.")
        self._slots.acquire()
        return threading.Thread(target=self._carry, args=(line, message), daemon=True).start()

    def _carry(self, line: bytes, message: dict[str, Any]) -> None:
        is_call = message["method"] == "tools/call"
        try:
            status, body = self._link.post(line, self._headers(message), repeatable=not is_call)
            self._write(self._answer(message, status, body))
        except BridgeError as error:
            sys.stderr.write(f"{error.message}\n")
            if is_call:
                block = {"type": "text", "text": json.dumps(error.as_json())}
                result = {"content": [block], "isError": True, "resultType": "complete"}
                self._write({"jsonrpc": "2.0", "id": message["id"], "result": result})
            else:
                self._error(message["id"], SERVER_ERROR, error.message)
        finally:
            self._slots.release()

    def _answer(self, message: dict[str, Any], status: int, body: bytes) -> dict[str, Any]:
        try:
            answer = json.loads(body)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or "jsonrpc" not in answer:
            if status == 401:
                remedy = f"See `{program.NAME} client list`; `{program.NAME} client rotate NAME` writes a new one."
                raise BridgeError("unauthorized", "The bridge does not accept this client's token.", remedy)
            match answer:
                case {"error": {"code": str(code), "message": str(refusal)}}:
                    raise BridgeError(code, refusal)
            raise BridgeError("bridge_internal", f"The bridge answered HTTP {status}.", "See its logs/server.log.")
        if message["method"] == "initialize" and "result" in answer:
            self._version = answer["result"]["protocolVersion"]
        # An error about the request as a whole comes without its id.
        return answer | {"id": message["id"]}

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        """Build a request's HTTP headers.

        From revision 2026-07-28 they repeat parts of the request, such as its version.
        """
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        stated = params["_meta"].get(_VERSION_KEY) if isinstance(params.get("_meta"), dict) else None
        values = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": stated or (message["method"] != "initialize" and self._version),
            "Mcp-Method": stated and message["method"],
            "Mcp-Name": stated and params.get("name", params.get("uri")),
            "X-Hermes-Chatbridge-Worker": self._serves_a_worker and "1",
        }
        return {name: _header_value(value) for name, value in values.items() if value and isinstance(value, str)}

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

    def _write(self, message: dict[str, Any]) -> None:
        with self._writing, suppress(OSError):
            sys.stdout.buffer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
            sys.stdout.buffer.flush()


def _is_below_a_worker() -> bool:
    """Hermes passes its servers none of its environment, so the mark is looked for in the processes above.

    A `${…}` in the server's entry would pass it on, but makes a gateway that multiplexes drop all its MCP servers.
    """
    process: psutil.Process | None = psutil.Process()
    with suppress(psutil.Error, OSError):
        while process:
            if process.environ().get("HERMES_CHATBRIDGE_WORKER") == "1":
                return True
            process = process.parent()
    return False


def _header_value(text: str) -> str:
    text = text[:1000]
    if text.isascii() and text.isprintable() and text == text.strip():
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{message.capitalize()}. Run `{self.prog} --client NAME`.\n")


def main(arguments: list[str]) -> int:
    parser = _Parser(prog=f"{program.NAME} stdio", description="Serve MCP on stdin and stdout, as one client.")
    parser.add_argument("--client", required=True, metavar="NAME", help="the client whose token and grants apply")
    link = Link(os.path.basename(parser.parse_args(arguments).client))
    try:
        link.token()
        Relay(link).run()
    except BridgeError as error:
        sys.stderr.write(f"{error.message}\n")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
