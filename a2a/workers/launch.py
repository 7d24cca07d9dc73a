"""Starting `hermes -z`, so that it outlives the server and holds none of its tokens."""

import os
import re
import subprocess
from pathlib import Path

from a2a.models import Task, delegation_settings
from a2a.workers.output import RunFiles
from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors, processes, program
from hermesbridge.lib.files import private_opener

MAX_PROMPT_BYTES = 14_000 if os.name == "nt" else 120_000
"""Linux takes 128 KiB in one argument. Windows takes 32,767 characters in all, and quoting can double a text."""


def require_fit(prompt: str) -> None:
    if "\0" in prompt:
        raise BridgeError(
            "invalid_arguments", "The text holds a NUL character, which a command line cannot.", "Remove it."
        )
    if (size := len(prompt.encode())) > MAX_PROMPT_BYTES:
        raise BridgeError(
            "message_too_large",
            f"The worker's task would be {size:,} bytes, and a command line takes {MAX_PROMPT_BYTES:,}.",
            "Put the detail in a file, and name that file in the text.",
        )


def base_command() -> list[str]:
    """Give the program and the owner's choice of model."""
    settings, binary = delegation_settings(), hermes.binary()
    if settings.worker_provider and not settings.worker_model:
        raise BridgeError(
            "worker_model_missing",
            "Hermes takes worker_provider only with a model.",
            f"The owner can run `{program.NAME} config set worker_model NAME`.",
            status=503,
        )
    if binary.suffix.lower() in (".bat", ".cmd"):
        raise BridgeError(
            "hermes_not_found",
            f"{binary} is a batch file, which would run parts of a task as commands.",
            f"The owner can name hermes.exe with `{program.NAME} config set hermes_bin PATH`.",
            status=503,
        )
    chosen = {"--provider": settings.worker_provider, "-m": settings.worker_model}
    return [str(binary), *(word for flag, value in chosen.items() if value for word in (flag, value))]


def start(base: list[str], task: Task, folder: str) -> subprocess.Popen[bytes]:
    files = RunFiles.of(task)
    # After a bare -z, a leading hyphen would be read as an option.
    prompt = [f"--oneshot={task.prompt}"] if task.prompt.startswith("-") else ["-z", task.prompt]
    try:
        files.create()
        with (
            open(files.stdout, "wb", opener=private_opener) as stdout,
            open(files.stderr, "wb", opener=private_opener) as stderr,
        ):
            child = subprocess.Popen(
                [base[0], *prompt, *base[1:], "--usage-file", files.usage],
                cwd=folder,
                env=_environment(task, Path(folder)),
                stdin=subprocess.DEVNULL,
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
