"""How the owner hears of things. The desktop is a bus of the test's own, with a stand-in for the notifier."""

import logging
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from jeepney import MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from hermesbridge import config, notifications
from hermesbridge.models import BridgeSettings
from tests.support.files import put
from tests.support.processes import PATIENCE

# With no service folders, it can start no real notifier.
BUS = """<busconfig><listen>unix:dir={folder}</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


@pytest.fixture(autouse=True)
def _no_desktop(owner, monkeypatch):
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    monkeypatch.setattr(notifications.sys, "platform", "linux")
    notifications._sent.clear()


@pytest.fixture
def bus(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("bus")
    command = ["dbus-daemon", "--print-address", "--config-file", put(folder / "bus.conf", BUS.format(folder=folder))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as daemon:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", daemon.stdout.readline().strip())
        yield
        daemon.terminate()


def notify(summary="codex asks to run: ls", client="codex"):
    notifications.notify("approval_requested", "ap-1", client, summary, "/admin/")
    for thread in threading.enumerate():
        if thread.name == "notify":
            thread.join(PATIENCE)


def set_command(line):
    """Store it unchecked, as if it had gone bad since."""
    BridgeSettings.objects.update_or_create(pk=1, defaults={"notify_command": line})


@pytest.mark.needs("dbus-daemon")
def test_the_desktop_gets_text_and_no_button(owner, bus, caplog):
    def serve(desktop):
        while (call := desktop.receive(timeout=PATIENCE)).header.message_type != MessageType.method_call:
            pass
        desktop.send(new_method_return(call, "u", (1,)))
        return call.body

    notify()
    assert "No desktop here" in caplog.text
    assert "No desktop here" in owner.doctor("notifications")["notifications"].detail
    with open_dbus_connection() as desktop, ThreadPoolExecutor() as pool:
        desktop.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
        shown = pool.submit(serve, desktop)
        notify("codex asks to run: <a href='x'>ls</a> \0\u202e")
        *_, title, body, actions, _, _ = shown.result()
        pool.submit(serve, desktop)
        assert "on the desktop" in owner.doctor("notifications")["notifications"].detail
    assert (title, actions) == ("Hermes Bridge", [])
    assert body.startswith("codex asks to run: &lt;a href='x'&gt;ls&lt;/a&gt; \\u0000\\u202e\nhttp://127.0.0.1:")


def test_on_macos_the_text_is_an_argument_and_never_part_of_the_script(monkeypatch):
    ran = []
    monkeypatch.setattr(notifications.sys, "platform", "darwin")
    monkeypatch.setattr(notifications, "_run", lambda words, *_: ran.append(words))
    notify('" & (do shell script "ls")')
    [[_, _, script, _, text]] = ran
    assert ("shell" in script, text) == (False, '" & (do shell script "ls")')


def test_the_command_gets_no_shell_and_a_client_cannot_flood_it(owner):
    heard = owner.folder / "$HOME; heard"
    config.change({"notify_command": f"tee -a '{heard}'"})
    for _ in range(notifications.MAX_A_MINUTE + 2):
        notify("x" * 100_000)
    notify(client="another")
    lines = heard.read_text(encoding="utf-8").splitlines()
    assert (len(lines), max(map(len, lines)) < 500) == (notifications.MAX_A_MINUTE + 1, True)
    assert '"client": "another"' in lines[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("false", "exit code 1"), ("sleep 60", "was ended"), ("no-such-notifier", "is missing"), ("'open", "quote")],
)
def test_a_command_that_fails_is_logged(monkeypatch, caplog, line, cause):
    monkeypatch.setattr(notifications, "COMMAND_SECONDS", 0.1 if "sleep" in line else PATIENCE)
    set_command(line)
    with caplog.at_level(logging.WARNING):
        notify()
    assert cause in caplog.text


def test_a_program_that_a_client_could_rewrite_is_not_run(owner):
    put(script := owner.folder / "project/tell", f"#!/bin/sh\ntouch {owner.folder}/ran\n").chmod(0o755)
    set_command(str(script))
    assert owner.status("notifications") == "ok"
    owner.run("root", "add", script.parent)
    notify()
    assert (owner.status("notifications"), (owner.folder / "ran").exists()) == ("fail", False)
