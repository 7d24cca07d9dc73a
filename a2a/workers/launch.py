"""Starting a worker through the plugin's command, so that it outlives the server and holds none of its tokens."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from a2a import grants
from a2a.models import Task, Worker, delegation_settings
from a2a.task_tools import terms
from a2a.workers.output import RunFiles
from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors, processes, program
from hermesbridge.lib.files import private_opener
from identity.hermes_plugin.terms import KEY, WORKER_COMMAND

MAX_PROMPT_BYTES = 120_000


def require_fit(prompt: str) -> None:
    if (size := len(prompt.encode())) > MAX_PROMPT_BYTES:
        raise BridgeError(
            "message_too_large",
            f"The worker's task would be {size:,} bytes, and {MAX_PROMPT_BYTES:,} is the most.",
            "Put the detail in a file, and name that file in the text.",
        )


def command() -> list[str]:
    """Give what starts a worker, or raise why none could start."""
    settings, binary = delegation_settings(), hermes.binary()
    if settings.worker_provider and not settings.worker_model:
        raise BridgeError(
            "worker_model_missing",
            "Hermes takes worker_provider only with a model.",
            f"The owner can run `{program.NAME} config set worker_model NAME`.",
            status=503,
        )
    return [str(binary), WORKER_COMMAND]


def start(words: list[str], task: Task, worker: Worker) -> subprocess.Popen[bytes]:
    files, settings = RunFiles.of(task), delegation_settings()
    chosen = {"provider": settings.worker_provider, "model": settings.worker_model, "resume": worker.session_id}
    options = {name: value for name, value in chosen.items() if value} | {"usage_file": str(files.usage)}
    order = {KEY: terms.of(task), "prompt": task.prompt, "options": options}
    # Hermes takes code and settings from the folder that it starts in, and a confined task can write in its project.
    folder = files.folder if grants.is_confined(task) else Path(worker.folder)
    try:
        files.create()
        with (
            tempfile.TemporaryFile(dir=files.folder) as stdin,
            open(files.stdout, "wb", opener=private_opener) as stdout,
            open(files.stderr, "wb", opener=private_opener) as stderr,
        ):
            stdin.write(json.dumps(order).encode())
            stdin.seek(0)
            child = subprocess.Popen(
                words,
                cwd=folder,
                env=_environment(task, folder),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
    except (OSError, ValueError) as error:
        cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else type(error).__name__
        raise BridgeError(
            "worker_not_started",
            f"The worker could not start ({cause}).",
            f"The owner can run `{program.NAME} doctor`.",
        ) from None
    descriptors.restore_limit(child.pid)
    return child


def _environment(task: Task, folder: Path) -> dict[str, str]:
    # A server that Hermes started has inherited Hermes's token for the bridge, and Hermes's working folder.
    inherited = {
        name: value
        for name, value in hermes.child_environment().items()
        if not any(map(clients.authenticate, {value, *re.findall(r"[\w-]{16,}", value)}))
    }
    return inherited | {
        "HERMES_CHATBRIDGE_WORKER": "1",
        "PWD": str(folder),
        "TERMINAL_CWD": str(folder),
        processes.TAG_VARIABLE: task.public_id,
    }
