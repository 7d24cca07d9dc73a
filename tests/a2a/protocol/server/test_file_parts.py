"""File parts become attachments. No task is sent."""

import base64
import ssl
from contextlib import closing

import pytest
import trustme

from tests.support.a2a import Caller, message
from tests.support.loopback import Handler, Server
from tools import downloads

DATA = bytes(range(256))


class _Files(Handler):
    def do_GET(self):
        self.send_json(200, "fetched")


@pytest.fixture
def caller(local_bridge):
    local_bridge.configure(a2a_server_enabled=True)
    return Caller(local_bridge.client("--allow", "delegate"))


def copies(bridge):
    return {file.name: file.read_bytes() for file in bridge.home.glob("attachments/*/*")}


def test_bytes_are_kept_under_the_bridges_own_names_until_the_task_ends(local_bridge, caller):
    parts = [
        {"raw": base64.encodebytes(DATA).decode(), "filename": "../../run\nme.sh"},
        {"raw": base64.urlsafe_b64encode(DATA).decode().rstrip("="), "mediaType": "text/plain; charset=utf-8"},
    ]
    key = {"Idempotency-Key": "k"}
    task = caller.send("", wait=False, headers=key, parts=parts)
    assert copies(local_bridge) == {"attachment-1.sh": DATA, "attachment-2.txt": DATA}
    [(prompt,)] = local_bridge.sql("SELECT prompt FROM a2a_task")
    assert r'attachment-1.sh (sent as "run\nme.sh")' in prompt
    assert caller.send("", wait=False, headers=key, parts=parts)["id"] == task["id"]
    assert caller.error("SendMessage", key, message=message("", parts=parts[:1])) == -32602
    assert caller.call("ListTasks", status=1)["totalSize"] == 1
    assert caller.call("ListTasks", status=3)["totalSize"] == 0
    caller.call("CancelTask", id=task["id"])
    assert copies(local_bridge) == {}


def test_a_url_is_fetched_only_from_a_download_host(local_bridge, caller, monkeypatch):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(trusting)
    monkeypatch.setattr(downloads, "_trust", lambda: trusting)
    with closing(Server(_Files, tls=serving)) as host:
        host.start()
        parts = [{"text": "Read it."}, {"url": f"https://localhost:{host.server_port}/a?sig=hush"}]
        assert caller.error("SendMessage", message=message("", parts=parts)) == -32000
        local_bridge.configure(download_hosts="localhost")
        caller.send("", wait=False, parts=parts)
    assert copies(local_bridge) == {"attachment-1": b'"fetched"'}
    assert "hush" not in str(local_bridge.sql("SELECT * FROM a2a_task"))


@pytest.mark.parametrize(("modes", "code"), [(["image/png"], -32005), (["image/png", "text/*"], None), ([], None)])
def test_a_caller_that_accepts_no_text_is_refused(caller, modes, code):
    configuration = {"returnImmediately": True, "acceptedOutputModes": modes}
    answer = caller.post("SendMessage", message=message("Hello."), configuration=configuration).json()
    assert answer.get("error", {}).get("code") == code
