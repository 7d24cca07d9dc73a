"""When a call counts as returned. Too early, and what it then writes is missed."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.processes import eventually, kill_tree
from tools.witness import calls
from tools.witness.listener import Call

pytestmark = pytest.mark.needs("landlock")

ONE_WAITS_AND_ONE_COMPUTES = """
import sys, threading
waiter = threading.Thread(target=open, args=(sys.argv[1], "w"))
waiter.start()
print(waiter.native_id, flush=True)
while True: pass
"""


def open_that_waits_in(thread):
    fields = Path(f"/proc/{thread}/syscall").read_text(encoding="ascii").split()
    for (architecture, number), kind in calls.KINDS.items():
        if fields[0] == str(number) and kind.action is calls.Action.OPEN:
            arguments = (int(field, 0) for field in fields[1:7])
            return Call(bytearray(struct.pack("QIIiIQ6Q", 0, thread, 0, number, architecture, 0, *arguments)))
    return None


def test_the_work_of_another_thread_is_no_sign_of_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen([sys.executable, "-c", ONE_WAITS_AND_ONE_COMPUTES, pipe], stdout=subprocess.PIPE) as program:
        try:
            thread, process = int(program.stdout.readline()), psutil.Process(program.pid)
            call = eventually(lambda: open_that_waits_in(thread))
            assert not call.has_returned()
            until = process.cpu_times().user + 0.1
            eventually(lambda: process.cpu_times().user > until)
            assert not call.has_returned()
            pipe.read_bytes()
            eventually(call.has_returned)
        finally:
            kill_tree(program)
