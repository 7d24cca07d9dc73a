"""A worker's process: how it is started, and what the files that it writes say of how it ended.

It is started through the plugin's command. It outlives the server, and holds none of its tokens.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from a2a import grants, hermes_markers
from a2a.ledger.states import Outcome, State
from a2a.ledger.transitions import MAX_RESULT_CHARACTERS
from a2a.models import Task, Worker, delegation_settings
from a2a.task_tools import terms
from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from hermesbridge.hermes_plugin.terms import CANNOT_ATTACH, KEY, WORKER_COMMAND
from hermesbridge.lib import descriptors, processes, program
from hermesbridge.lib.files import private_opener
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder

FOLDER = "workers"
_MAX_USAGE_BYTES = 65_536
_NUMBERS = ("input_tokens", "output_tokens", "total_tokens", "api_calls", "estimated_cost_usd")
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


@dataclass(frozen=True)
class RunFiles:
    folder: Path

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(data_folder.path() / FOLDER / task.public_id)

    @property
    def stdout(self) -> Path:
        return self.folder / "stdout"

    @property
    def stderr(self) -> Path:
        return self.folder / "stderr"

    @property
    def usage(self) -> Path:
        return self.folder / "usage.json"

    def create(self) -> None:
        data_folder.folder(FOLDER)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.usage.touch(0o600)  # Hermes would create it open to other users.

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def printed(self, limit: int) -> str:
        """Give the latest that it wrote to either stream."""
        return "\n".join(filter(None, (_text(self.stdout, limit, end=True), _text(self.stderr, limit, end=True))))

    def outcome(self, exit_code: int | None) -> Outcome:
        """Work out how a run ended.

        Hermes exits 0 when the model fails, and prints the error as its answer. Only the usage file tells.
        """
        report, complaint = _text(self.stdout, 4 * MAX_RESULT_CHARACTERS), _text(self.stderr, 1800, end=True)
        verdict = self._verdict()
        usage = _usage(verdict) if verdict else None
        if not verdict:
            if refusal := _refusal_to_start(complaint):
                return Outcome.failure(refusal)
            cause = f"The worker ended without a usage file. {complaint}"
        elif verdict.get("failed"):
            printed = report or complaint
            cause = f"Hermes failed: {clip(str(verdict.get('failure') or printed), 1000)}"
        elif verdict.get("completed") is False:
            cause = "Hermes stopped before it had finished. The report says how far it got."
        elif not report or exit_code:
            cause = f"Hermes gave no whole report. {complaint}"
        elif hermes_markers.is_placeholder(report):
            cause = hermes_markers.explain_placeholder(report)
        else:
            return Outcome(State.COMPLETED, report, usage=usage)
        message = cause.strip()
        if exit_code:
            message += f" (exit code {exit_code})"
        return Outcome(State.FAILED, report, "hermes_failed", message, usage)

    def resumable_session(self) -> str:
        """Give the run's session, if the Hermes that made it can resume one."""
        verdict = self._verdict()
        if not features.resumes_one_shots(verdict):
            return ""
        session_id = str(verdict.get("session_id") or "")
        return session_id if re.fullmatch(r"\w[\w.-]{0,199}", session_id) else ""

    def _verdict(self) -> dict[str, Any]:
        try:
            verdict = json.loads(_text(self.usage, _MAX_USAGE_BYTES))
        except (ValueError, RecursionError):
            return {}
        return verdict if isinstance(verdict, dict) else {}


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


def _refusal_to_start(complaint: str) -> BridgeError | None:
    if CANNOT_ATTACH in complaint:
        return terms.not_attached(complaint.partition(f"{CANNOT_ATTACH}: ")[2])
    return terms.no_plugin() if WORKER_COMMAND in complaint else None


def _usage(verdict: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: verdict.get(name) for name in _NUMBERS}
    return {name: value if _is_amount(value) else None for name, value in numbers.items()} | {
        name: clip(str(verdict[name]), 200) for name in ("model", "provider", "session_id") if verdict.get(name)
    }


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e15


def _text(path: Path, limit: int, *, end: bool = False) -> str:
    try:
        with open(path, "rb") as file:
            if end:
                file.seek(max(file.seek(0, os.SEEK_END) - limit, 0))
            return file.read(limit).decode(errors="replace").rstrip()
    except OSError:
        return ""
