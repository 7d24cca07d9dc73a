"""The end of each recent command's output, for the owner. It is held in the server's memory, and never stored."""

import threading

from tools.commands.process import Output

MAX_COMMANDS = 200

_outputs: dict[int, str] = {}
_lock = threading.Lock()


def keep(process_id: int, output: Output) -> None:
    text = output.recent()
    with _lock:
        _outputs[process_id] = text
        while len(_outputs) > MAX_COMMANDS:
            del _outputs[next(iter(_outputs))]


def of(process_id: int) -> str | None:
    return _outputs.get(process_id)
