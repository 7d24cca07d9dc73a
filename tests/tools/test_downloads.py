"""download_artifact, against a TLS server on this machine."""

import gzip
import hashlib
import ssl
from contextlib import closing, contextmanager, suppress

import pytest
import trustme

from tests.support.loopback import Handler, Server

DATA = bytes(range(256)) * 100
LIMIT = 20 * 1024 * 1024
QUERY = "?sig=hush-hush"


class Files(Handler):
    def do_GET(self):
        name, port = self.path[1:].partition("?")[0], self.server.server_port
        self.server.asked.append(name)
        self.server.meanwhile()
        status, headers, body = {
            "file": lambda: (200, {}, DATA),
            "packed": lambda: (200, {"Content-Encoding": "gzip"}, gzip.compress(DATA)),
            "moved": lambda: (302, {"Location": f"/file{QUERY}"}, b""),
            "elsewhere": lambda: (302, {"Location": f"https://127.0.0.1:{port}/file{QUERY}"}, b""),
            "plain": lambda: (302, {"Location": f"http://localhost:{port}/file{QUERY}"}, b""),
            "garbled": lambda: (302, {"Location": f"https://localhost:x/{QUERY}"}, b""),
            "loop": lambda: (302, {"Location": f"/loop{QUERY}"}, b""),
            "cut": lambda: (200, {"Content-Length": "99999"}, DATA),
            "most": lambda: (200, {}, bytes(LIMIT)),
            "more": lambda: (200, {}, bytes(LIMIT + 1)),
            "bomb": lambda: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(LIMIT + 1), 1)),
        }.get(name, lambda: (403, {}, b"expired"))()
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)


@contextmanager
def serving(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    with closing(Server(Files, tls=context)) as host:
        host.asked, host.meanwhile, host.url = [], lambda: None, f"https://localhost:{host.server_port}"
        host.start()
        yield host


@pytest.fixture
def host(authority, server):
    with serving(authority) as host:
        yield host
    assert "hush" not in server.logs()
    assert not server.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE subject LIKE '%hush%'")


@pytest.fixture
def fetch(client, host, folder):
    return lambda name, dest="saved": client.call(
        "download_artifact", url=f"{host.url}/{name}{QUERY}", dest=str(folder / dest)
    )


@pytest.mark.parametrize("name", ["file", "moved", "packed"])
def test_a_file_is_saved(fetch, folder, name):
    saved = {"path": str(folder / "saved"), "size": len(DATA), "sha256": hashlib.sha256(DATA).hexdigest()}
    assert fetch(name).json == {"ok": True} | saved
    assert [file.read_bytes() for file in folder.iterdir()] == [DATA]


def test_a_chatgpt_file_of_the_largest_size_is_saved(client, host, folder):
    file = {"download_url": f"{host.url}/most{QUERY}", "file_id": "file-1", "mime_type": None, "size": LIMIT}
    assert client.call("download_artifact", file=file, dest=str(folder / "saved")).json["size"] == LIMIT


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("elsewhere", "host_not_allowed"),
        ("plain", "invalid_url"),
        *((name, "download_failed") for name in ("garbled", "loop", "cut", "expired")),
        *((name, "too_large") for name in ("more", "bomb")),
    ],
)
def test_a_failure_leaves_nothing_and_hides_the_query(fetch, host, folder, name, code):
    reply = fetch(name)
    assert reply.code == code
    assert "hush" not in reply.text
    assert "file" not in host.asked
    assert list(folder.iterdir()) == []


def test_a_bad_address_or_place_is_refused_before_any_request(client, fetch, host, folder):
    (folder / "there").write_bytes(b"mine")
    for dest, code in (("there", "exists"), ("no/file", "no_parent"), (".env", "protected_path")):
        assert fetch("file", dest).code == code
    for start, code in [
        ("http://localhost", "invalid_url"),
        ("https://localhost@127.0.0.1", "invalid_url"),
        ("https://127.0.0.1", "host_not_allowed"),
    ]:
        url = f"{start}:{host.server_port}/file{QUERY}"
        assert client.call("download_artifact", url=url, dest=str(folder / "new")).code == code
    assert host.asked == []


def test_a_file_that_appears_meanwhile_is_not_overwritten(fetch, host, folder):
    host.meanwhile = lambda: (folder / "saved").write_bytes(b"mine")
    assert fetch("file").code == "exists"
    assert (folder / "saved").read_bytes() == b"mine"


def test_an_untrusted_certificate_is_refused(client, folder):
    with serving(trustme.CA()) as stranger:
        reply = client.call("download_artifact", url=f"{stranger.url}/file", dest=str(folder / "new"))
    assert "certificate is not trusted" in reply.message
