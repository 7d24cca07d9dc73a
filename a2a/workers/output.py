"""The files that one run writes, and what they say of how it ended."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from a2a.hermes_output import placeholders
from a2a.ledger.outcomes import Outcome
from a2a.ledger.states import State
from a2a.ledger.transitions import MAX_RESULT_CHARACTERS
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder
from identity.hermes_plugin.terms import CANNOT_ATTACH, WORKER_COMMAND

FOLDER = "workers"
_MAX_USAGE_BYTES = 65_536
_NUMBERS = ("input_tokens", "output_tokens", "total_tokens", "api_calls", "estimated_cost_usd")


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
        if not verdict and (refusal := _refusal_to_start(complaint)):
            return Outcome.failure(refusal)
        if not verdict:
            cause = f"The worker ended without a usage file. {complaint}"
        elif verdict.get("failed"):
            cause = f"Hermes failed: {clip(str(verdict.get('failure') or report or complaint), 1000)}"
        elif verdict.get("completed") is False:
            cause = "Hermes stopped before it had finished. The report says how far it got."
        elif not report or exit_code:
            cause = f"Hermes gave no whole report. {complaint}"
        elif placeholders.is_placeholder(report):
            cause = placeholders.explain(report)
        else:
            return Outcome(State.COMPLETED, report, usage=usage)
        message = cause.strip() + (f" (exit code {exit_code})" if exit_code else "")
        return Outcome(State.FAILED, report, "hermes_failed", message, usage)

    def resumable_session(self) -> str:
        """Give the run's session, if the Hermes that made it can resume one."""
        verdict = self._verdict()
        session_id = str(verdict.get("session_id") or "")
        return (
            session_id if features.resumes_one_shots(verdict) and re.fullmatch(r"\w[\w.-]{0,199}", session_id) else ""
        )

    def _verdict(self) -> dict[str, Any]:
        try:
            verdict = json.loads(_text(self.usage, _MAX_USAGE_BYTES))
        except (ValueError, RecursionError):
            return {}
        return verdict if isinstance(verdict, dict) else {}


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
