"""What Hermes and other agents send back, and the addresses in Molecule's messages."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import strategies as st

from a2a import hermes_http, hermes_markers
from a2a.gateway import stream
from a2a.models import Kind, Task
from a2a.protocol import wire
from a2a.protocol.client import rpc
from a2a.protocol.client.replies import AgentReply
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from molecule import wire as molecule
from tests.support.fuzzing import SCALE, damaged, flood, fuzz, mutated, quickly

PARTS = [{"text": "a"}, {"data": {"b": 1}}]
STATUS = {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-01T00:00:00Z", "message": {"parts": PARTS}}
ARTIFACT = {"artifactId": "x", "parts": PARTS}
FRAMES = [
    {"result": {"task": {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT]}}},
    {"result": {"statusUpdate": {"taskId": "t", "status": STATUS | {"state": "TASK_STATE_FAILED"}}}},
    {"result": {"artifactUpdate": {"taskId": "t", "artifact": ARTIFACT, "append": True}}},
    {"result": {"message": {"messageId": "m", "parts": PARTS}}},
    {"error": {"code": -32001, "message": "gone"}},
]


@pytest.fixture
def follow(monkeypatch):
    """Take an agent's stream as the backend does, with no socket."""

    async def follow(frames, status):
        body = "".join(f"data: {frame}\n\n" for frame in frames) if status == 200 else frames[0]
        response = httpx.Response(status, headers={"Content-Type": "text/event-stream"}, content=body)
        async with httpx.AsyncClient(transport=httpx.MockTransport(lambda _: response)) as client:
            monkeypatch.setattr(hermes_http, "client", lambda: client)
            reply, address = AgentReply(), rpc.AgentAddress("http://agent.invalid", "", wire.AgentCard(name=""))
            async for event in rpc.stream(address, "SendStreamingMessage", {}):
                reply.take(event)
            return reply.outcome()

    monkeypatch.setattr(rpc, "authorization", dict)
    return lambda frames, status=200: asyncio.run(follow(frames, status))


@fuzz(
    80,
    frames=st.lists(damaged(FRAMES).map(json.dumps), min_size=1, max_size=2),
    status=st.sampled_from([200, 200, 400]),
)
def test_an_agents_answer_is_understood_or_called_unclear(follow, frames, status):
    try:
        outcome = follow(frames, status)
    except BridgeError as error:
        assert error.code.startswith("a2a_") and len(error.message.encode()) < 2000
    else:
        assert outcome is None or isinstance(outcome.result, str)


@pytest.mark.parametrize("frame", ['{"result": {"message": {"parts": [{"data": X}]}}}', '{"error": {"code": X}}'])
def test_no_depth_of_an_answer_overflows_the_stack(follow, frame):
    for depth in (*range(900, 1000, 1 if SCALE > 1 else 7), 100_000):
        with suppress(BridgeError):
            assert follow([frame.replace("X", "[" * depth + "]" * depth)]).result.startswith("[[")


def test_a_flood_of_artifacts_is_read_quickly(follow):
    named = json.dumps([{"artifactId": str(number)} for number in range(1000)])
    task = {"id": "t", "status": STATUS, "artifacts": "X"}
    frame = json.dumps({"result": {"task": task}}).replace('"X"', f"[{flood('{},')}{named[1:]}")
    with quickly(), suppress(BridgeError):
        follow([frame.replace("[{},", f"{named[:-1]},")])


@fuzz(40, run=damaged([{"output": "[INPUT_REQUIRED] a", "error": "b", "usage": {"input_tokens": 1}}]))
def test_any_end_of_a_run_gives_an_outcome(run):
    for status in ("completed", "failed"):
        assert stream.ending(Task(kind=Kind.CHAT), status, network.parse_object(json.dumps(run))).state


@pytest.mark.parametrize("piece", ["\n", "\n\n⚠️ No reply: ", " "])
def test_a_flood_in_a_reply_is_read_quickly(piece):
    with quickly():
        assert not hermes_markers.is_placeholder(f"a{flood(piece)}\nb")


@fuzz(100, url=mutated(["http://127.0.0.1:1/a?b#c", "https://[::1]/", "http://xn--e1a.example"], [*"@:/[].%", "xn--"]))
def test_a_callback_address_has_one_reading_or_none(url):
    if found := molecule.destination(url):
        assert httpx.URL(url).raw_host.decode().lower() == found.host and 0 < found.port < 65536
