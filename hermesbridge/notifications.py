"""Telling the owner that something needs them: in the server's terminal, on the desktop, and by their own command.

A notification is a hint. It may be lost, and nothing in it approves anything or signs anyone in.
"""

import html
import json
import logging
import os
import shlex
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder

logger = logging.getLogger(__name__)

MAX_SUMMARY_CHARACTERS = 300
MAX_A_MINUTE = 20
"""Beyond this many about one client, only the log is told."""
COMMAND_SECONDS = 30
DESKTOP_SECONDS = 5

_APPLE_SCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
_sent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_A_MINUTE))


@dataclass(frozen=True)
class Notice:
    """The fields are those that `notify_command` reads."""

    event: str
    id: str | int
    client: str
    summary: str
    url: str


def notify(event: str, id: str | int, client: str, summary: str, url: str) -> None:
    """Tell the owner, from any thread and without waiting. `summary` is a sentence, and `url` a path in the admin."""
    notice, settings = _notice(event, id, client, summary, url), bridge_settings()
    logger.warning("%s (%s)", notice.summary, notice.url)
    if not _take_a_turn(client):
        return
    for wanted, way in ((settings.notify_desktop, show_on_desktop), (settings.notify_command, run_command)):
        if wanted:
            _start(way, notice)


def tell_the_command(event: str, id: str | int, client: str, summary: str, url: str) -> None:
    """Tell only `notify_command`, of what needs no answer. Such notices never crowd out those that do."""
    if _take_a_turn(f"{client} {event}"):
        _start(run_command, _notice(event, id, client, summary, url))


def _notice(event: str, id: str | int, client: str, summary: str, url: str) -> Notice:
    summary = clip(visible.one_line(summary[: MAX_SUMMARY_CHARACTERS + 1]), MAX_SUMMARY_CHARACTERS)
    return Notice(event, id, client, summary, full_url(url))


def _take_a_turn(about: str) -> bool:
    sent, now = _sent[about], time.monotonic()
    if len(sent) == MAX_A_MINUTE and now - sent[0] < 60:
        return False
    sent.append(now)
    return True


def _start(way: Callable[[Notice], None], notice: Notice) -> None:
    threading.Thread(target=_deliver, args=(way, notice), name="notify", daemon=True).start()


def full_url(path: str) -> str:
    """Put the server's address before a path of the admin."""
    server = data_folder.running_server()
    return (server.url if server else f"http://127.0.0.1:{bridge_settings().port}") + path


def command_words(line: str) -> list[str]:
    """Split a value of `notify_command` and find its program, which must be out of every client's reach."""
    remedy = "Set notify_command to a program outside the folders that clients may write in, with its arguments."
    try:
        name, *arguments = shlex.split(line, posix=os.name != "nt")
    except ValueError:
        raise _failed("notify_command is blank, or has a quote that is never closed.", remedy) from None
    if not (program := safe_which.find(os.path.expanduser(name.strip('"')).removesuffix(".exe"))):
        raise _failed(f"notify_command's program, {name}, is missing or lies where a client can change it.", remedy)
    return [program, *arguments]


def run_command(notice: Notice) -> None:
    _run(command_words(bridge_settings().notify_command), json.dumps(asdict(notice)) + "\n", COMMAND_SECONDS)


def show_on_desktop(notice: Notice) -> None:
    if sys.platform == "darwin":
        _run(["/usr/bin/osascript", "-e", _APPLE_SCRIPT, "Hermes Bridge", notice.summary], "", DESKTOP_SECONDS)
    elif os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        body = html.escape(f"{notice.summary}\n{notice.url}", quote=False)  # The body may hold markup.
        _call_desktop("Notify", "susssasa{sv}i", ("Hermes Bridge", 0, "", "Hermes Bridge", body, [], {}, -1))


def require_desktop() -> None:
    """Raise unless this process could show a notification. It shows none."""
    if sys.platform != "darwin":
        _call_desktop("GetServerInformation")


def _call_desktop(method: str, signature: str | None = None, body: tuple[object, ...] = ()) -> None:
    from jeepney import DBusAddress, DBusErrorResponse, new_method_call
    from jeepney.io.blocking import open_dbus_connection
    from jeepney.wrappers import unwrap_msg

    name = "org.freedesktop.Notifications"
    call = new_method_call(DBusAddress("/org/freedesktop/Notifications", name, name), method, signature, body)
    try:
        with open_dbus_connection() as connection:
            unwrap_msg(connection.send_and_get_reply(call, timeout=DESKTOP_SECONDS))
    except (DBusErrorResponse, OSError, KeyError, RuntimeError, ValueError):
        raise _failed("No desktop here takes notifications.", "Set notify_command to be told another way.") from None


def _run(words: list[str], given: str, seconds: float) -> None:
    remedy, quiet = "Try it in a terminal.", subprocess.DEVNULL
    try:
        done = subprocess.run(words, input=given.encode(), stdout=quiet, stderr=quiet, cwd=Path.home(), timeout=seconds)
    except subprocess.TimeoutExpired:
        raise _failed(f"{words[0]} was ended after {seconds} s.", remedy) from None
    except OSError as error:
        raise _failed(f"{words[0]} could not be started: {error.strerror}.", remedy) from None
    if done.returncode:
        raise _failed(f"{words[0]} ended with exit code {done.returncode}.", remedy)


def _deliver(way: Callable[[Notice], None], notice: Notice) -> None:
    try:
        way(notice)
    except BridgeError as error:
        logger.warning("A notification was not delivered. %s", error.message)


def _failed(cause: str, remedy: str) -> BridgeError:
    return BridgeError("notify_failed", cause, remedy)
