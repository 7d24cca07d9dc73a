"""Runs the bridge in forks of one process that has already imported it, which saves one to three seconds each time."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])
_context.set_executable(str(Path(__file__).with_name("fork_parent.sh")))
os.environ["FORK_PYTHON"] = sys.executable


class Fork:
    """`manage.py`, with as much of `subprocess.Popen` as the tests use. Its errors are appended to a file."""

    def __init__(self, arguments, cwd, env, errors):
        reading, writing = _context.Pipe(duplex=False)
        with reading, writing:
            self._child = _context.Process(target=_run_here, args=(arguments, cwd, env, writing, errors))
            self._child.start()
            self.stdout = open(os.dup(reading.fileno()), encoding="utf-8")  # noqa: SIM115
        self.pid = self._child.pid

    @property
    def returncode(self):
        return self._child.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def communicate(self, timeout):
        self._child.join(timeout)
        self.stdout.close()
        if self.poll() is None:
            self._child.kill()
            raise subprocess.TimeoutExpired("manage.py", timeout)


def run(arguments, cwd, env, timeout):
    """Like `subprocess.run` of `manage.py`, with its output captured."""
    with tempfile.TemporaryDirectory() as folder:
        fork = Fork(arguments, cwd, env, errors := Path(folder, "stderr"))
        printed = fork.stdout.read()
        fork.communicate(timeout)
        return subprocess.CompletedProcess(arguments, fork.returncode, printed, errors.read_text(encoding="utf-8"))


def _run_here(arguments, cwd, env, output, errors):
    from django.conf import settings

    from hermesbridge import cli
    from hermesbridge.storage import data_folder

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with output, open(errors, "ab") as file:
        os.dup2(output.fileno(), 1)
        os.dup2(file.fileno(), 2)
    settings.DATABASES["default"]["NAME"] = str(data_folder.database())
    sys.argv = ["manage.py", *arguments]
    cli.main()
