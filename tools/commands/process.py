"""A command's process, with the threads that read it, feed it, meter it and see it end, and its unseen output."""

import json
import logging
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes
from hermesbridge.lib.notifier import Notifier
from tools.sandbox import spawn
from tools.sandbox.caps import DeletedFile, Meter, PassedCap, ProcessFamily
from tools.sandbox.spawn import SpawnSpec

logger = logging.getLogger(__name__)

KEPT_BYTES = 256 * 1024
"""This much of the output's start is kept, and as much again of its end."""
RECENT_BYTES = 64 * 1024
MAX_REPLY_BYTES = 62 * 1024
"""This leaves room within 64 KiB for the rest of a reply."""

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_CURSOR_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_CONTROL = re.compile(r"[\x01-\x07\x0b\x0c\x0e-\x1f\x7f]")
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]*)?|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_PROMPT = re.compile(r"(?:[?:>\])$#] |\?|\[[yYnN]/[yYnN]\]:?)\Z")
MAX_WAITING_INPUTS = 16
MAX_TYPED_LINE_BYTES = 4095 if sys.platform == "linux" else 1023
ROWS, COLUMNS = 40, 160
INTERRUPT, END_OF_INPUT = "\x03", "\x04"


class Output:
    """Output that nobody has seen yet. It is bounded while it waits, and cleaned when it is taken."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._recent = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        with self._lock:
            self._recent += data
            del self._recent[:-RECENT_BYTES]
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            excess = len(self._tail) - KEPT_BYTES
            if excess > 0:
                del self._tail[:excess]
                self.dropped += excess

    def recent(self) -> str:
        """Give the end of all the output so far, for the owner. The client still gets all of its own."""
        with self._lock:
            raw = bytes(self._recent)
        return clean(raw) if len(raw) < RECENT_BYTES else "[… earlier output is not kept …]\n" + clean(raw)

    def ends_in_a_prompt(self) -> bool:
        with self._lock:
            last = (self._tail or self._head)[-200:]
        return bool(_PROMPT.search(_ESCAPE.sub("", last.decode(errors="replace"))))

    def take(self, limit: int, *, final: bool) -> str:
        """Give what has come since the last time, in at most `limit` bytes of JSON and a notice of what was dropped."""
        with self._lock:
            head, tail, dropped = bytes(self._head), bytes(self._tail), self.dropped
            if not dropped:
                head, tail = b"", head + tail
            # Half a character or colour code waits for its other half.
            half = _UNFINISHED.search(tail[-32:])
            waiting = half[0] if half and not final else b""
            self._head, self._tail, self.dropped = bytearray(waiting), bytearray(), 0
        end = clean(tail[: len(tail) - len(waiting)])
        limit = min(limit, MAX_REPLY_BYTES)
        if not dropped and _size(end) <= limit:
            return end
        start = clean(head) if dropped else end
        first, last = _first(start, limit // 2), _last(end, limit // 2)
        cleaned = start + end if dropped else end
        dropped += len(cleaned.encode()) - len((first + last).encode())
        return f"{first.removesuffix(chr(10))}\n[… {dropped:,} bytes of output were dropped here …]\n{last}"


def clean(raw: bytes) -> str:
    """Remove colour codes, show each NUL, and keep only the last state of whatever was redrawn."""
    text = _TO_LINE_START.sub("\r", raw.decode(errors="replace").replace("\0", "␀"))
    lines: list[str] = []
    for line in text.split("\n"):
        *redrawn, line = _CURSOR_UP.split(line)
        for count in redrawn[1::2]:
            del lines[max(len(lines) - int(count or 1), 0) :]
        states = _CONTROL.sub("", _ESCAPE.sub("", line)).split("\r")
        lines.append(_without_backspaces(next(filter(None, reversed(states)), "")))
    return "\n".join(lines)


def _without_backspaces(line: str) -> str:
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)


def _size(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2


def _first(text: str, limit: int) -> str:
    """Keep whole lines, unless that would waste half of the room."""
    part = text[:limit]
    while (size := _size(part)) > limit:
        part = part[: len(part) * limit // size]
    whole = part.rfind("\n") + 1
    return part[:whole] if whole > len(part) // 2 else part


def _last(text: str, limit: int) -> str:
    part = _first(text[::-1], limit)[::-1]
    return part.removeprefix("\n")


class Child:
    """One running program, with all that it has started."""

    def __init__(self, orders: SpawnSpec) -> None:
        self.output = Output()
        self.last_output = time.monotonic()
        self.exit_code: int | None = None
        """It is set once the whole tree has gone and all of its output is in."""
        self.left_some_running = False
        self._meter: Meter | None = None
        self.overrun: PassedCap | None = None
        """The cap for which it was ended."""
        self.ended = Notifier()
        self._tty, self._tag = orders.tty, orders.environment[processes.TAG_VARIABLE]
        self._is_enclosed = bool(orders.bubblewrap)
        self._inputs: queue.Queue[bytes | None] = queue.Queue()
        self._takes_input = True
        self.caps, self._strangers = orders.caps, set(psutil.pids())
        self._must_end = threading.Event()
        # The threads come first, so that nothing runs which the bridge could not watch and end.
        started: Future[bool] = Future()
        try:
            self._reader = _thread(self._read, started)
            for work in (self._feed, self._guard, self._see_out):
                _thread(work, started)
            self._popen, self._reading, self._writing, self._report = _start(orders)
        except BaseException:
            started.set_result(False)
            raise
        self.pid, self.mark = self._popen.pid, processes.mark(self._popen.pid)
        started.set_result(True)

    def send(self, chars: str) -> None:
        """Type to the command.

        Without a terminal to do it, Ctrl-C is turned into a signal here, and Ctrl-D into the end of input.
        """
        if chars == INTERRUPT and not self._tty:
            self._interrupt()
            return
        if not self._takes_input and chars == END_OF_INPUT:  # So it is while a command that has ended is seen out.
            return
        if not self._takes_input:
            raise BridgeError("input_closed", "The command takes no more input.", "Poll it with no chars, or kill it.")
        if self._inputs.qsize() >= MAX_WAITING_INPUTS:
            raise BridgeError(
                "busy",
                "The command is not reading its input, so this was not sent.",
                "Poll it, or kill it.",
                retryable=True,
                status=429,
            )
        if self._tty and max(map(len, chars.encode().splitlines())) > MAX_TYPED_LINE_BYTES:
            message = f"A terminal cuts a line at {MAX_TYPED_LINE_BYTES:,} bytes, so this was not sent."
            raise BridgeError("too_large", f"{message} Send shorter lines, or run the command without tty.", status=413)
        closes = chars.endswith(END_OF_INPUT) and not self._tty
        self._inputs.put((chars[:-1] if closes else chars).encode())
        if closes:
            self._takes_input = False
            self._inputs.put(None)

    def end(self) -> None:
        """Start ending its whole tree. `ended` notifies when that is done. This needs no thread, process or file."""
        self._must_end.set()

    def deleted_files(self) -> list[DeletedFile]:
        """List the deleted files that it held open when it was last measured."""
        return self._meter.deleted_files if self._meter else []

    def has_met_its_process_cap(self) -> bool:
        return bool(self._meter and self.caps and self._meter.most_threads >= self.caps.processes)

    def _interrupt(self) -> None:
        if sys.platform == "win32":
            self.end()
        elif self._popen.returncode is None:
            with suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGINT)

    def _read(self) -> None:
        # A closed terminal reads as an error.
        with suppress(OSError), open(self._reading, "rb", buffering=0) as source:
            while (data := source.read(65536)) and self.exit_code is None:
                self.output.add(data)
                self.last_output = time.monotonic()
                if self.output.dropped:
                    time.sleep(len(data) / 100e6)  # Endless output must not take the whole server's time.

    def _feed(self) -> None:
        with suppress(OSError), open(self._writing, "wb") as sink:
            while (data := self._inputs.get()) is not None:
                sink.write(data)
                sink.flush()
        self._takes_input = False

    def _guard(self) -> None:
        """Hold it to its caps, and end it when it passes one or when that is asked for."""
        try:
            self._wait_for_a_reason_to_end()
        except Exception:
            logger.exception("A command could not be measured.")
            self.overrun = PassedCap("error", "")
        if self._popen.returncode is not None:
            return
        try:
            if not self.overrun:
                processes.end_tree(self.mark, self._tag)
        finally:
            self._kill()

    def _wait_for_a_reason_to_end(self) -> None:
        if self.caps is None:
            self._must_end.wait()
            return
        self._meter = Meter(self.caps, self._popen.pid, ProcessFamily(self._popen.pid, self._tag, self._strangers))
        while not self.overrun and not self._must_end.wait(self._meter.pause()):
            self.overrun = self._meter.check()

    def _kill(self) -> None:
        """Kill it at once, which takes the full sandbox with it. `_see_out` ends whatever else is left."""
        if self._popen.returncode is not None:
            return
        if sys.platform == "win32":
            processes.end_tree(self.mark, self._tag, grace=0)
        else:
            with suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGKILL)

    def _see_out(self) -> None:
        code = self._popen.wait()
        self._must_end.set()
        self._inputs.put(None)
        try:
            if code or not self._is_enclosed:  # Bubblewrap exits with 0 only once all that was in it has gone.
                processes.end_tree(self.mark, self._tag, just_ended=True)
            self._reader.join(5)
            # Bubblewrap turns a signal into an exit code, so the first process inside tells how the command ended.
            with open(self._report, "rb") as report:
                if said := report.read().split():
                    code, self.left_some_running = int(said[0]), said[1] == b"1"
        finally:
            self.exit_code = code
            self.ended.notify()


def _thread(work: Callable[[], None], started: "Future[bool]") -> threading.Thread:
    """Start a thread that does its work if the process starts."""

    def run() -> None:
        if started.result():
            work()

    thread = threading.Thread(target=run, name="command", daemon=True)
    thread.start()
    return thread


def _start(orders: SpawnSpec) -> tuple[subprocess.Popen[bytes], int, int, int]:
    """Give the process, and the descriptors of its output, its input and its report."""
    if orders.tty:
        reading, its_output = _open_terminal()
        writing, its_input = os.dup(reading), os.dup(its_output)
    else:
        (reading, its_output), (its_input, writing) = os.pipe(), os.pipe()
    ours, its = [reading, writing], [its_input, its_output]
    try:
        report, its_report = os.pipe()
        ours.append(report)
        its.append(its_report)
        started = spawn.start(orders, its_input, its_output, its_report), reading, writing, report
        ours.clear()
        return started
    finally:
        for descriptor in ours + its:
            os.close(descriptor)


def _open_terminal() -> tuple[int, int]:
    if sys.platform == "win32":
        raise BridgeError("no_terminal", "There is no terminal on Windows.", "Call again without tty.")
    import termios

    ours, its = os.openpty()
    termios.tcsetwinsize(its, (ROWS, COLUMNS))
    return ours, its
