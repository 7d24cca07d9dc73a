"""Timing two things side by side, with a client too light to matter."""

import json
import random
import select
import time
from http.client import HTTPConnection
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    figure: float
    goal: float
    unit: str = "×"

    def __str__(self):
        verdict = "met" if self.figure <= self.goal else "MISSED"
        figure = f"{self.figure:.2f}" if self.figure < 10 else f"{self.figure:,.0f}"
        cells = (self.work, self.ours, self.theirs, figure + self.unit, f"{self.goal:,g}{self.unit}", verdict)
        return f"| {' | '.join(cells)} |"


def compare(work, ours, theirs, goal, *, rounds, calls=1):
    """The median, over rounds in shuffled order, of the ratio of the two sides' median times.

    A side that returns a float has timed itself.
    """
    order, shuffler, medians = [ours, theirs], random.Random(1), {ours: [], theirs: []}
    for side in order:
        _seconds(side)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for side in order:
            medians[side].append(median(_seconds(side) for _ in range(calls)))
    ratio = median(a / b for a, b in zip(medians[ours], medians[theirs], strict=True))
    return Row(work, *(f"{median(medians[side]) * 1000:,.2f} ms" for side in (ours, theirs)), ratio, goal)


def _seconds(side):
    started = time.perf_counter()
    own = side()
    return own if isinstance(own, float) else time.perf_counter() - started


class Http:
    """One keep-alive connection."""

    def __init__(self, url, headers):
        self.connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
        self.headers = {"Content-Type": "application/json"} | headers

    def request(self, method, path, body=None):
        if self.connection.sock and select.select([self.connection.sock], [], [], 0)[0]:
            self.connection.close()  # The server closed it while it was idle.
        self.connection.request(method, path, body and json.dumps(body).encode(), self.headers)
        self.response = self.connection.getresponse()
        data = self.response.read()
        assert self.response.status < 300, data
        return data


class Mcp(Http):
    def __init__(self, url, headers):
        super().__init__(url, headers | {"Accept": "application/json, text/event-stream"})
        self.calls = 0
        self.rpc("initialize", **HELLO)
        self.headers["MCP-Protocol-Version"] = HELLO["protocolVersion"]
        if session := self.response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        self.request("POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})

    def rpc(self, method, **params):
        """The reply's JSON, as bytes."""
        self.calls += 1
        data = self.request("POST", "/mcp", {"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params})
        return data if data.startswith(b"{") else data.partition(b"data: ")[2].strip()

    def call(self, tool, expected, **arguments):
        """Every timed call is checked, so that a quick error cannot pass for a quick answer."""
        reply = self.rpc("tools/call", name=tool, arguments=arguments)
        assert expected.encode() in reply, reply[:500]
        return reply
