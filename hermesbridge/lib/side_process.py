"""A side process runs a module of this program beside the server, and answers it on stdin and stdout."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def start(module: str, folder: Path) -> subprocess.Popen[str]:
    """Run the `main` of a module that is imported from `folder`, untouched by Python's environment variables.

    The process outlives a Ctrl-C, after which the commands that are ended still need it.
    """
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", code, str(folder), *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=os.path.abspath(os.sep),
        encoding="ascii",
        start_new_session=True,
    )


def end(process: subprocess.Popen[str]) -> None:
    """Kill a side process, close its pipes, and wait for it."""
    process.kill()
    with suppress(OSError), process:
        pass
