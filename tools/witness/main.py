"""The witnesses' processes. One waits for the server, and forks another for each command, which takes a millisecond.

A witness outlives a server that is killed, for as long as it takes to finish the testimony.
"""

import errno
import gc
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

from tools.witness.calls import Action
from tools.witness.connects import Connects
from tools.witness.coverage import Coverage
from tools.witness.diversion import Deed, Refusal
from tools.witness.draft_mounts import DraftMounts
from tools.witness.drafts import Drafts
from tools.witness.interpreter import CannotSave, Interpreter
from tools.witness.listener import Call, Listener
from tools.witness.sandbox_view import UNTOLD_PART, SandboxView
from tools.witness.seals import Seals
from tools.witness.testimony import Entry, TestimonyWriter
from tools.witness.tracker import NoRoom, Tracker

QUIET_SECONDS = 0.002
"""Open paths are settled once no call has come for this long, and then at longer and longer intervals."""
LONGEST_INTERVAL_SECONDS = 0.05
SLICE_SECONDS = 0.01
MAX_REFUSALS = 20

_REST = 10
"""After a look that left paths open, the next waits at least this many times as long as that took."""
_NO_ROOM = "It does not fit in undo_megabytes"
_CALLS_OWN_ERRORS = (errno.EFAULT, errno.EBADF, errno.ELOOP, errno.ENAMETOOLONG, errno.EROFS, errno.ESRCH, errno.ENOENT)


def main() -> None:
    """Serve the socket that is the standard input. Each message brings the channels of one command."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(fileno=sys.stdin.fileno())
    gc.freeze()
    while True:
        message, descriptors, _, _ = socket.recv_fds(server, 1, 3)
        if not message:
            return
        with suppress(BlockingIOError):  # With no process left, the server finds its channel closed.
            if os.fork() == 0:
                server.close()
                _run(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _run(channels: list[int]) -> None:
    try:
        _witness(*(socket.socket(fileno=each) for each in channels))
    except ConnectionError:  # The server gave the command up before it began.
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _witness(control: socket.socket, launcher: socket.socket, connects: socket.socket | None = None) -> None:
    orders = _receive(control)
    if orders is None:
        return
    os.environ["HERMESBRIDGE_HOME"] = orders["home"]
    try:
        coverage = Coverage(orders["places"])
        os.makedirs(os.path.dirname(orders["folder"]), mode=0o700, exist_ok=True)
        os.mkdir(orders["folder"], mode=0o700)
        writer = TestimonyWriter(orders["folder"], hides_secrets=orders["hides_secrets"])
    except OSError as error:
        control.sendall(f"{error.errno}\n".encode())
        return
    control.sendall(b"0\n")
    _, descriptors, _, _ = socket.recv_fds(launcher, 1, 2)
    if descriptors:
        listener, root = descriptors
        Watch(control, connects, Listener(listener), SandboxView(root), coverage, writer, orders).run()
    writer.add(Entry.END)
    writer.flush()


def _receive(control: socket.socket) -> Any:
    """Read one message, or give None if the server has gone. It sends no other before this one is answered."""
    with suppress(ConnectionError), control.makefile("rb") as stream:
        line = stream.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
    return None


class Watch:
    """Answers one command's calls and the server's messages, and settles paths in between."""

    def __init__(
        self,
        control: socket.socket,
        connects: socket.socket | None,
        listener: Listener,
        view: SandboxView,
        coverage: Coverage,
        writer: TestimonyWriter,
        orders: dict[str, Any],
    ) -> None:
        self._control, self._listener, self._writer = control, listener, writer
        self._tracker = Tracker(coverage, view, writer, orders["room"], listener.receive_all)
        self._mounts = DraftMounts(view, orders["mounter"])
        self._drafts = Drafts(coverage, view, self._tracker, writer, self._mounts, orders["roots"], orders["holders"])
        self._interpreter = Interpreter(listener, view, coverage, self._tracker, self._drafts)
        self._interpreter.refuse(orders["refused"])
        self._view = view
        self._connects = Connects(listener, connects) if connects else None
        self._seals = Seals(orders["refused"], orders["mounter"]) if orders["refused"] else None
        self._may_ask = orders["may_ask"]
        self._awaiting_the_owner: list[Call] = []
        self._refusals: set[str] = set()
        self._told_calls = 0
        self._poll = select.poll()
        self._poll.register(listener.descriptor, select.POLLIN)
        self._poll.register(control, select.POLLIN)

    def run(self) -> None:
        interval, overdue_at = QUIET_SECONDS, 0.0
        while True:
            has_work = bool(self._tracker.open or self._drafts) or self._told_calls != self._interpreter.calls
            if not has_work:
                overdue_at = 0.0
            elif not overdue_at:
                overdue_at = time.monotonic() + LONGEST_INTERVAL_SECONDS
            events = dict(self._poll.poll(interval * 1000 if has_work else None))
            if self._control.fileno() in events:
                self._obey(_receive(self._control))
            if events.get(self._listener.descriptor, 0) & select.POLLIN:
                self._listener.receive()
                interval = QUIET_SECONDS
            elif self._listener.descriptor in events:  # The last of its processes has gone.
                break
            self._answer_waiting()
            if not events or 0 < overdue_at < time.monotonic():
                interval = self._settle(interval)
                overdue_at = 0.0
                self._answer_waiting()
        self._drafts.finish()
        self._tracker.finish()
        self._mounts.close()
        self._writer.add(Entry.CALLS, self._interpreter.calls)

    def _settle(self, interval: float) -> float:
        """Settle for one slice of time, and give how long to wait before the next."""
        self._drafts.look()
        began, open_before = time.monotonic(), len(self._tracker.open)
        self._tracker.settle(until=began + SLICE_SECONDS)
        self._tell_calls()
        if len(self._tracker.open) < open_before:
            return QUIET_SECONDS
        return max(min(2 * interval, LONGEST_INTERVAL_SECONDS), _REST * (time.monotonic() - began))

    def _tell_calls(self) -> None:
        if self._told_calls != self._interpreter.calls:
            self._told_calls = self._interpreter.calls
            self._writer.add(Entry.CALLS, self._told_calls)
        with suppress(OSError):  # The lines wait for room on the disk.
            self._writer.flush()

    def _answer_waiting(self) -> None:
        while self._listener.waiting:
            self._answer(self._listener.waiting.popleft())

    def _answer(self, call: Call) -> None:
        if self._connects and call.kind.action is Action.CONNECT:
            self._connects.prepare_for(call)
            self._listener.answer(call)
            return
        touches = self._interpreter.touches
        try:
            deed = self._interpreter.prepare_for(call)
            if self._seals and self._interpreter.calls:
                self._seals.put_on(self._view, self._listener)
                self._seals = None
        except CannotSave as obstacle:
            self._meet(call, obstacle)
            return
        except OSError as error:
            if error.errno not in _CALLS_OWN_ERRORS and not isinstance(error, Refusal):
                self._note_refusal("a path", f"The witness may not read it: {error.strerror}")
            self._listener.answer(call, error.errno or errno.EPERM)
            return
        try:
            if self._interpreter.touches != touches:
                self._writer.flush()
        except OSError as error:
            self._meet(call, CannotSave("a path", error))
            return
        if deed:
            self._do(deed, call)
        else:
            self._listener.answer(call)

    def _do(self, deed: Deed, call: Call) -> None:
        try:
            result = deed()
        except OSError as error:
            self._listener.answer(call, error.errno or errno.EIO)
        except NoRoom:
            self._listener.answer(call, errno.EDQUOT)
        else:
            if result is None:
                self._listener.answer(call)
            else:
                self._listener.succeed(call, result)

    def _meet(self, call: Call, obstacle: CannotSave) -> None:
        """Make a call fail whose work could not be taken back, or let it wait for the owner's word."""
        cause = obstacle.cause
        if isinstance(cause, NoRoom) and self._may_ask:
            if not self._awaiting_the_owner:
                self._writer.add(Entry.QUESTION, obstacle.path, _NO_ROOM)
                self._tell_calls()
            self._awaiting_the_owner.append(call)
            return
        if isinstance(cause, NoRoom):
            cause = OSError(errno.EDQUOT, _NO_ROOM)
        self._note_refusal(obstacle.path.replace(UNTOLD_PART, "…"), str(cause.strerror))
        self._listener.answer(call, cause.errno or errno.EIO)

    def _note_refusal(self, path: str, why: str) -> None:
        if path not in self._refusals and len(self._refusals) < MAX_REFUSALS:
            self._refusals.add(path)
            self._writer.add(Entry.REFUSED, path, why)
            self._tell_calls()

    def _obey(self, message: dict[str, Any] | None) -> None:
        if message is None:
            self._poll.unregister(self._control)
            return
        self._interpreter.refuse(message.get("refuse", []))
        self._tracker.forget(message.get("forget", []))
        if "withdraw" in message:
            self._interpreter.refuse(message["withdraw"])
            self._drafts.go_on(message["withdraw"])
        if "may_lose" in message:
            self._tracker.may_lose, self._may_ask = message["may_lose"], False
            self._listener.waiting += self._awaiting_the_owner
            self._awaiting_the_owner.clear()
        self._tracker.settle(until=time.monotonic() + SLICE_SECONDS)
        self._tell_calls()
        with suppress(ConnectionError):
            self._control.sendall(b"0\n")
