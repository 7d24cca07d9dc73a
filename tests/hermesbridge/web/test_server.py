"""Starting and stopping."""

import http.client
import json
import os
import pty
import re
import signal
import socket
import stat
import struct
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.admin import KeyedBrowser
from tests.support.bridge import Bridge
from tests.support.processes import PATIENCE, eventually


@pytest.mark.new_interpreter
def test_the_first_start_makes_everything_and_prints_a_link_that_works_once(tmp_path):
    bridge = Bridge(tmp_path)
    assert json.loads(bridge.run("status", "--json").stdout)["running"] is False
    assert not bridge.home.exists()

    reading, terminal = pty.openpty()
    server = subprocess.Popen([*bridge.command, "runserver", "127.0.0.1:0"], env=bridge.env, stdout=terminal, umask=0)
    os.close(terminal)
    try:
        with open(reading, encoding="utf-8") as output, KeyedBrowser(trust_env=False, follow_redirects=True) as browser:
            output.readline()
            link = re.search(r"http://\S+", output.readline())[0]
            assert browser.get(link).url.path == "/admin/"
            browser.cookies.clear()
            assert "was used or has expired" in browser.get(link).text
            for path in (bridge.home, *bridge.home.rglob("*")):
                assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
            assert "has stopped" in bridge.run("stop").stdout
            assert server.wait(PATIENCE) == 0
    finally:
        server.kill()
        server.wait()
        bridge.close()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_it_cleanly_with_the_audit_trail_written(bridge, how):
    client = bridge.start().client()
    client.call("read", paths="notes.txt")
    assert bridge.stop(how) == 0
    records = bridge.sql(
        "SELECT client, tool, subject, outcome FROM hermesbridge_auditrecord WHERE client != '(owner)'"
    )
    assert records == [(client.name, "read", "notes.txt", "no_roots")]
    assert bridge.sql("SELECT last_seen FROM hermesbridge_client")[0][0]
    assert not (bridge.home / "server.json").exists()
    assert (bridge.folder / "stderr.log").read_bytes() == b""


def test_it_refuses_another_address_a_busy_port_a_second_server_and_migrating_under_one(bridge):
    def refusal(*arguments):
        done = bridge.run(*arguments, check=False)
        assert done.returncode != 0
        [line] = done.stderr.splitlines()
        return line

    assert "only on loopback" in refusal("runserver", "0.0.0.0:8000")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "config set port" in refusal("runserver", busy.getsockname()[1])
    bridge.start()
    assert f"already running at {bridge.url}" in refusal("runserver", 0)
    assert "stop" in refusal("migrate")
    assert json.loads(bridge.run("status", "--json").stdout)["url"] == bridge.url


def test_a_server_that_is_stopping_takes_no_call_on_an_open_connection(bridge, tmp_path):
    bridge.configure(read_only=False, allow_exec=True)
    bridge.add_root(tmp_path)
    bridge.add_rule("sh")
    client = bridge.start().client()
    # `wait` lets the trap run at once. Behind a foreground sleep, it could come after the kill.
    stubborn = """sh -c 'trap ": > ending" TERM; : > up; while :; do sleep 1 & wait; done'"""
    client.call("exec_command", cmd=stubborn, yield_time_ms=0)
    eventually((tmp_path / "up").exists)
    with closing(http.client.HTTPConnection(bridge.url.removeprefix("http://"), timeout=PATIENCE)) as kept:
        kept.request("GET", "/health")
        kept.getresponse().read()
        bridge.process.terminate()
        eventually((tmp_path / "ending").exists)
        kept.request("GET", "/health")
        with pytest.raises(ConnectionError):
            kept.getresponse()
    bridge.process.communicate(timeout=PATIENCE)


def test_a_connection_that_is_reset_with_its_request_unread_is_let_go(bridge):
    server = psutil.Process(bridge.start().process.pid)
    server.suspend()
    try:
        for _ in range(5):
            with socket.create_connection(("127.0.0.1", httpx.URL(bridge.url).port)) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
    finally:
        before = sockets_of(server)
        server.resume()
    assert bridge.request("GET", "/health").is_success
    eventually(lambda: sockets_of(server) <= before, "the sockets to be closed", seconds=20)
    assert "Traceback" not in bridge.logs()


def sockets_of(process):
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += os.readlink(descriptor).startswith("socket:")
    return count


def test_under_an_older_server_only_a_missing_index_can_wait(bridge):
    bridge.start().sql("DELETE FROM django_migrations WHERE name = '0002_list_indexes'")
    assert bridge.run("config", "set", "paused", "true").stdout == "paused = true\n"
    bridge.sql("DELETE FROM django_migrations WHERE app = 'sessions'")
    assert "under a running server" in bridge.run("config", "set", "paused", "false", check=False).stderr
