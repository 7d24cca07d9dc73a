"""A proxy in front of real Hermes that spoils the requests a test names, and passes on the rest."""

import json
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from socketserver import StreamRequestHandler, ThreadingTCPServer

from tests.support.processes import PATIENCE


@dataclass
class Fault:
    """`kind` is a status to answer with, `lose_request`, `lose_reply`, `hold_reply` or `hold_request`.

    A hold lasts until `release` is set. The reply then goes on, and the request is lost.
    """

    pattern: str
    kind: int | str
    times: int
    headers: dict
    hits: list = field(default_factory=list)
    release: threading.Event = field(default_factory=threading.Event)


class FaultyProxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.target = f"http://127.0.0.1:{self.server_address[1]}", port
        self.faults, self.seen, self.streams = [], [], []
        self.begun = []
        """Each request's line, as soon as its head is in."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def spoil(self, pattern, kind, *, times=1, **headers):
        """`pattern` is searched for in `METHOD PATH`."""
        self.faults.append(Fault(pattern, kind, times, headers))
        return self.faults[-1]

    def reset(self):
        for fault in self.faults:
            fault.release.set()
        self.faults = []

    def cut_streams(self):
        while self.streams:
            with suppress(OSError):
                self.streams.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.reset()
        self.shutdown()
        self.server_close()


class _Handler(StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b""))
        length = re.search(rb"(?im)^content-length: (\d+)", head)
        line = head.decode().partition(" HTTP/")[0]
        self.server.begun.append(line)
        body = self.rfile.read(int(length[1])) if length else b""
        if length and len(body) < int(length[1]):
            return
        self.server.seen.append((line, json.loads(body or "null")))
        fault = next((f for f in self.server.faults if re.search(f.pattern, line) and len(f.hits) < f.times), None)
        kind = fault and fault.kind
        if fault:
            fault.hits.append(time.monotonic())
        if isinstance(kind, int):
            headers = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fault.headers.items())
            self.wfile.write(f"HTTP/1.1 {kind} Spoiled\r\nContent-Length: 0\r\n{headers}\r\n".encode())
        elif kind == "hold_request":
            fault.release.wait(PATIENCE)
        elif kind != "lose_request":
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as hermes:
                hermes.sendall(re.sub(rb"(?im)^connection: .*\n", b"", head) + b"Connection: close\r\n\r\n" + body)
                if line.endswith("/events"):
                    self.server.streams.append(hermes)
                while data := hermes.recv(65536):
                    if kind == "hold_reply":
                        fault.release.wait(PATIENCE)
                    if kind != "lose_reply":
                        self.wfile.write(data)
