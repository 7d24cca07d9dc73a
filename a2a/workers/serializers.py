"""A worker as its client sees it."""

from typing import Any

from a2a.hermes_output import state_db
from a2a.ledger.states import ACTIVE
from a2a.models import Kind, Task
from a2a.serializers import RESULT_PAGE_CHARACTERS, approval_json, change_json
from a2a.workers.output import RunFiles

OUTPUT_CHARACTERS = 8000
LISTED_CHARACTERS = 400


def worker_json(run: Task, offset: int = 0, *, listed: bool = False) -> dict[str, Any]:
    """Describe a worker by its latest run. It blocks."""
    worker, running = run.conversation.worker, run.state in ACTIVE
    end = offset + (LISTED_CHARACTERS if listed else RESULT_PAGE_CHARACTERS)
    shown: dict[str, Any] = {
        "worker_id": worker.public_id,
        "state": run.state,
        "report": None if running else run.result[offset:end],
        "usage": run.usage,
        "runs": run.conversation.tasks.filter(kind=Kind.WORKER).count(),
        "finished": worker.finished_at is not None,
    }
    if running:
        shown["output"] = output_so_far(run)[-(LISTED_CHARACTERS if listed else OUTPUT_CHARACTERS) :]
    if approval := approval_json(run):
        shown["approval"] = approval
    if not listed and (run.change_id or run.files_note):
        shown |= change_json(run)
    if end < len(run.result):
        shown["next_offset"] = end
    if run.error_code:
        shown["error"] = {"code": run.error_code, "message": run.error_message}
    return shown


def output_so_far(run: Task) -> str:
    """A worker prints nothing before its report, so its steps come from Hermes's transcript."""
    parts = (state_db.latest_steps(run.prompt_hash, run.created_at), RunFiles.of(run).printed(OUTPUT_CHARACTERS))
    return "\n".join(filter(None, parts))
