"""`stdio`, always with an empty PATH and from another folder."""

import json
import os
import signal

import psutil
from filelock import FileLock

from tests.support.processes import eventually, is_alive
from tests.support.relay import Relay


def server_pid(bridge):
    return json.loads((bridge.home / "server.json").read_bytes())["pid"]


def payload(answer):
    return json.loads(answer["result"]["content"][0]["text"])


def test_two_relays_start_one_server_but_not_after_stop(bridge):
    name = bridge.client().name
    with Relay(bridge, name) as first, Relay(bridge, name) as second:
        first.send(1, "ping"), second.send(2, "ping")
        assert (first.receive()["result"], second.receive()["result"]) == ({}, {})
        children = [child.pid for relay in (first, second) for child in psutil.Process(relay.process.pid).children()]
        assert children == [server_pid(bridge)]

        bridge.run("stop")
        assert payload(first.ask("tools/call", name="read"))["error"]["code"] == "bridge_stopped"
        bridge.start()
        assert first.ask("ping")["result"] == {}


def test_a_slow_call_blocks_no_other_and_is_not_repeated_after_a_crash(bridge):
    client = bridge.client("--allow", "delegate")
    bridge.configure(hermes_backend="runs")
    bridge.start()
    with Relay(bridge, client.name) as relay:
        # With no Hermes, this waits through the task's attempts.
        relay.send("slow", "tools/call", name="hermes_chat", arguments={"message": "Hello", "mode": "sync"})
        eventually(lambda: bridge.sql("SELECT 1 FROM a2a_task"))
        assert relay.ask("ping")["id"] == 0
        bridge.kill()
        lost = relay.receive()
        assert (lost["id"], payload(lost)["error"]["code"], payload(lost)["retryable"]) == (
            "slow",
            "outcome_unknown",
            False,
        )
        assert relay.ask("tools/list")["result"]["tools"]
        assert bridge.sql("SELECT count(*) FROM a2a_task") == [(1,)]

        # A connection left over from the last server is not used for a call.
        os.kill(pid := server_pid(bridge), signal.SIGTERM)
        eventually(lambda: not is_alive(pid))
        assert "connect hermes" in payload(relay.ask("tools/call", name="hermes_status"))["error"]["message"]


def test_only_the_end_of_stdin_ends_it(shared_bridge):
    client = shared_bridge.client()
    with Relay(shared_bridge, client.name) as relay:
        for line, code in (
            (b"{", -32700),
            (b"\xff", -32700),
            (b"[" * 100_000, -32700),
            (b"[]", -32600),
            (b"7", -32600),
        ):
            relay.write(line)
            assert relay.receive()["error"]["code"] == code
        relay.send(7, "tools/call", name="read", arguments={"paths": "x" * 3_000_000})
        assert relay.receive() == {"jsonrpc": "2.0", "id": 7, "error": {"code": -32600, "message": _TOO_LONG}}
        relay.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\r\n')
        assert relay.ask("no/such/method")["error"]["code"] == -32601
        shared_bridge.run("client", "rotate", client.name)
        assert relay.ask("ping")["result"] == {}
    piped = shared_bridge.run("stdio", "--client", client.name, input='{"jsonrpc":"2.0","id":1,"method":"ping"}')
    assert json.loads(piped.stdout)["result"] == {}


_TOO_LONG = "That message is over 1 MiB. Send less at a time."


def test_an_unknown_client_is_told_what_to_run(shared_bridge):
    done = shared_bridge.run("stdio", "--client", "nobody", check=False, input="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "client add nobody" in done.stderr


def greet(relay):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    return relay.ask("initialize", **hello)["result"], relay.ask("tools/list")["result"]


def names(listing):
    return {tool["name"] for tool in listing["tools"]}


def test_the_opening_is_answered_before_the_server_has_started_and_is_never_out_of_date(bridge, tmp_path):
    (tmp_path / "project").mkdir()
    bridge.add_root(tmp_path / "project")
    name, other = bridge.client().name, bridge.client("--allow", "delegate").name
    bridge.start()
    with Relay(bridge, name) as relay:
        greet(relay)
        bridge.configure(read_only=False, allow_patch=True)
    eventually(lambda: b"apply_patch" in (bridge.home / "tool_lists.json").read_bytes())
    with Relay(bridge, other) as relay:
        live = greet(relay)
    bridge.kill()

    with FileLock(bridge.home / "server.lock"):  # No server can start meanwhile.
        with Relay(bridge, other) as relay:
            assert greet(relay) == live
        with Relay(bridge, name) as relay:
            assert "apply_patch" in names(greet(relay)[1])

    bridge.run("config", "set", "allow_patch", "false")
    with Relay(bridge, name) as relay:
        assert "apply_patch" not in names(greet(relay)[1])


def test_a_client_that_was_answered_from_memory_is_told_to_list_again(bridge):
    name = bridge.client().name
    bridge.start()
    with Relay(bridge, name) as relay:
        greet(relay)
    eventually((bridge.home / "tool_lists.json").exists)
    bridge.kill()
    with Relay(bridge, name) as relay:
        with FileLock(bridge.home / "server.lock"):
            greet(relay)
            relay.notify("notifications/initialized")
        assert relay.receive()["method"] == "notifications/tools/list_changed"
        bridge.run("stop")
    with Relay(bridge, name) as relay:
        assert "has stopped" in relay.ask("tools/list")["error"]["message"]
