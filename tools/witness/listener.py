"""The listener receives the calls that the filter has stopped, reads their arguments, and answers them."""

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections import deque
from contextlib import suppress

from tools.witness.calls import KINDS

MAX_PATH_BYTES = 4096

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_NEW_DESCRIPTOR = struct.Struct("QIIII")
_CONTINUE = 1
_MAX_THREADS = 10_000
_PAGE_BYTES, _USUAL_PATH_BYTES = 4096, 256
_USER_TIME_FIELD = 11
"""Its place in /proc/PID/stat, counted after the program's name."""


class Call:
    """One call of one thread."""

    __slots__ = ("_has_returned", "_user_time", "arguments", "id", "kind", "number", "thread")

    def __init__(self, notification: bytearray) -> None:
        self.id, self.thread, _, self.number, architecture, _, *self.arguments = _NOTIFICATION.unpack(notification)
        self.kind = KINDS[architecture, self.number]
        self._has_returned = False
        self._user_time: int | None = None

    def note_return(self) -> None:
        self._has_returned = True

    def has_returned(self) -> bool:
        """Tell whether a call that was let go has had its effect. Only a look at its thread shows that."""
        if not self._has_returned:
            try:
                self._has_returned = self._waits_elsewhere() or self._has_computed()
            except (FileNotFoundError, ProcessLookupError):
                self._has_returned = True
        return self._has_returned

    def _waits_elsewhere(self) -> bool:
        try:
            with open(f"/proc/{self.thread}/syscall", "rb", buffering=0) as file:
                fields = file.read(200).split()
        except PermissionError:  # It has made itself undumpable.
            return False
        if fields[0] == b"running":
            return False
        return [int(field, 0) for field in fields[:3]] != [self.number, *self.arguments[:2]]

    def _has_computed(self) -> bool:
        # The file one level up would count the time of all its process's threads.
        with open(f"/proc/{self.thread}/task/{self.thread}/stat", "rb", buffering=0) as file:
            user_time = int(file.read(1000).rpartition(b")")[2].split()[_USER_TIME_FIELD])
        if self._user_time is None:
            self._user_time = user_time
        return user_time > self._user_time + 1


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.waiting: deque[Call] = deque()
        self._last_calls: dict[int, Call] = {}
        with suppress(OSError):  # Linux 6.6 can hand the processor straight over, and back.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._buffer = ctypes.create_string_buffer(_PAGE_BYTES)
        self._view = memoryview(self._buffer)
        self._local = struct.pack("PN", ctypes.addressof(self._buffer), _PAGE_BYTES)
        self._read_memory = ctypes.CDLL(None, use_errno=True).process_vm_readv
        vector = (ctypes.c_char_p, ctypes.c_ulong)
        self._read_memory.argtypes = (ctypes.c_int, *vector, *vector, ctypes.c_ulong)

    def receive(self) -> None:
        """Take one call, which `poll` must have announced."""
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, notification)
        except FileNotFoundError:  # A signal took it back.
            return
        call = Call(notification)
        if earlier := self._last_calls.get(call.thread):
            earlier.note_return()
        elif len(self._last_calls) > _MAX_THREADS:
            self._last_calls.clear()
        self._last_calls[call.thread] = call
        self.waiting.append(call)

    def receive_all(self) -> None:
        """Take the calls that have come. Long work does this often, since until then a signal can fail them."""
        while any(events & select.POLLIN for _, events in self._poll.poll(0)):
            self.receive()

    def answer(self, call: Call, error: int = 0) -> None:
        """Let a call go on, or make it fail."""
        self._send(call, 0, error, 0 if error else _CONTINUE)

    def succeed(self, call: Call, result: int) -> None:
        """End a call whose work the witness has done."""
        self._send(call, result, 0, 0)

    def hand_over(self, call: Call, descriptor: int, flags: int) -> int:
        """Give a call's process a copy of a descriptor, and tell its number there."""
        order = bytearray(_NEW_DESCRIPTOR.pack(call.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, order))

    def _send(self, call: Call, result: int, error: int, flags: int) -> None:
        try:
            fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(call.id, result, -error, flags))
        except FileNotFoundError:  # Its thread has been killed.
            return

    def read(self, call: Call, address: int, size: int) -> bytes:
        """Read at most a page of the memory of a call's process."""
        count = self._read_memory(call.thread, self._local, 1, struct.pack("PN", address, size), 1, 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return self._view[:count].tobytes()

    def read_path(self, call: Call, address: int) -> str:
        """Read a path, which may end just before a page that is not mapped."""
        data = self.read(call, address, min(_USUAL_PATH_BYTES, _PAGE_BYTES - address % _PAGE_BYTES))
        while b"\0" not in data and len(data) < MAX_PATH_BYTES:
            following = address + len(data)
            data += self.read(call, following, _PAGE_BYTES - following % _PAGE_BYTES)
        end = data.find(b"\0", 0, MAX_PATH_BYTES)
        if end < 0:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        return os.fsdecode(data[:end])
