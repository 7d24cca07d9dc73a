"""`manage.py`, killed just before its Nth step of writing a patch. N is read from the file that DIE_AT names."""

import os
import runpy
import signal
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
ORDERS = Path(os.environ["DIE_AT"])
steps = 0


def is_a_step(event, arguments):
    if event == "os.mkdir":
        return arguments[2] not in (-1, None)
    opens = event == "open" and arguments[1] is None
    if opens and str(arguments[0]).endswith("/project"):  # To sync it: every file is new, and nothing is recorded.
        return True
    writes = event in ("os.link", "os.rename", "os.remove") or (opens and arguments[2] & os.O_CREAT)
    return writes and any(mark in str(arguments[:2]) for mark in (".hermesbridge-", "/undo/"))


def count(event, arguments):
    global steps
    if is_a_step(event, arguments) and ORDERS.exists():
        steps += 1
        if steps == int(ORDERS.read_bytes()):
            ORDERS.unlink()
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.path[0] = str(CHECKOUT)
    sys.addaudithook(count)
    runpy.run_path(str(CHECKOUT / "manage.py"), run_name="__main__")
