"""Huge files, huge uploads and slow searches leave the server small and quick."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

pytestmark = pytest.mark.new_interpreter

LINES = 2_000_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("large")


@pytest.fixture(scope="module")
def client(new_bridge, folder):
    """Its `rg` is a stand-in that lasts until the test closes a pipe."""
    bridge = new_bridge()
    os.mkfifo(folder / "pipe")
    (bridge.folder / "rg").write_text(f"#!/bin/sh\nread line < {folder}/pipe\n", encoding="utf-8")
    (bridge.folder / "rg").chmod(0o700)
    bridge.env["PATH"] = str(bridge.folder)
    bridge.start().add_root(folder)
    client = bridge.client()
    (folder / "small").write_text("The first read of any text loads chardet's models.", encoding="utf-8")
    assert not client.call("read", paths="small").is_error
    return client


def test_a_200_mb_log_and_a_5_mb_line(client, folder):
    with open(folder / "log", "wb") as log:
        for start in range(1, LINES, 10_000):
            log.write(b"".join(b"%099d\n" % number for number in range(start, start + 10_000)))
    (folder / "line").write_bytes(b"x" * 5_000_000)
    before = client.bridge.peak_megabytes()
    assert client.call("read", paths="log").text.startswith(f"1\t{1:099d}\n")
    assert client.call("read", paths="log", start_line=-1).text == f"{LINES}\t{LINES:099d}"
    assert client.call("read", paths="log", start_line=1_500_000, end_line=1_500_000).text == f"1500000\t{1500000:099d}"
    cut = client.call("read", paths="line").text
    assert len(cut) < 30_200
    assert "start_byte=29997" in cut
    assert client.bridge.peak_megabytes() - before < 15
    (folder / "log").unlink()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_500_mb_upload(client, chunked):
    before, megabyte = client.bridge.peak_megabytes(), bytes(1 << 20)
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {500 << 20}"
    with socket.create_connection(("127.0.0.1", int(client.bridge.url.rpartition(":")[2]))) as connection:
        headers = f"Host: localhost\r\nAuthorization: Bearer {client.token}\r\n{framing}"
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        piece = b"100000\r\n" + megabyte + b"\r\n" if chunked else megabyte
        connection.sendall(piece * 2)
        assert connection.recv(12) == b"HTTP/1.1 413"
        with suppress(ConnectionError):
            for _ in range(498):
                connection.sendall(piece)
    assert not client.call("read", paths=".").is_error
    assert client.bridge.peak_megabytes() - before < 15


def test_a_slow_search_delays_no_other_call(client, folder):
    with ThreadPoolExecutor() as pool:
        search = pool.submit(client.call, "find", text="anything")
        with open(folder / "pipe", "wb"):
            assert "pipe" in client.call("read", paths=".").text
            assert not search.done()
        assert search.result().text.startswith("[No matches")
