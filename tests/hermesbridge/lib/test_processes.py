import os
import subprocess
import sys

from hermesbridge.lib import processes
from tests.support.processes import is_alive

STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    print(os.getpid(), flush=True)
time.sleep(100)
"""


def test_a_stubborn_child_and_its_detached_daemon_are_ended():
    tag = processes.new_tag()
    environment = os.environ | {processes.TAG_VARIABLE: tag}
    command = [sys.executable, "-c", STUBBORN]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as child:
        daemon = int(child.stdout.readline())
        recorded = processes.mark(child.pid)
        assert processes.find(recorded).pid == child.pid
        processes.end_tree(recorded, tag, grace=0.05)
        assert not is_alive(child.pid)
        assert not is_alive(daemon)
    assert processes.find(recorded) is None


def test_a_later_process_with_the_same_pid_is_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as child:
        earlier = processes.mark(child.pid).replace(":", ":1", 1)
        processes.end_tree(earlier, processes.new_tag())
        processes.end_tree("")
        assert child.poll() is None
