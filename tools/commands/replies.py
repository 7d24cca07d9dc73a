"""A reply gives a session's new output, with notes on whatever its client could not guess."""

import json
from collections.abc import Iterator
from typing import Any

from hermesbridge.lib.text import clip
from tools.commands import caps, cmdline, hints
from tools.commands.output import MAX_REPLY_BYTES
from tools.commands.permits import Permit
from tools.commands.sandbox import landlock, levels
from tools.commands.sandbox.levels import Level
from tools.commands.session import Session
from tools.models import workbench_settings

MAX_NOTE_CHARACTERS = 4000

_ENDINGS = {
    "kill": "It was killed.",
    "task": "It was ended with its task.",
    "owner": "The owner stopped it.",
    "forbidden": "It was ended, because the owner changed a switch, root or rule that it ran under.",
    "shutdown": "It was ended, because the bridge is stopping.",
    "error": "It was ended, because the bridge failed to watch it. The owner should see the server's log.",
}


def build(session: Session, limit: int, finished: bool) -> dict[str, Any]:
    child, permit, confined = session.child, session.permit, session.held.confined
    rest: dict[str, Any] = {"session_id": session.id}
    if finished:
        rest = {"exit_code": child.exit_code, **session.changes.as_reply()}
    rest |= {"sandboxed": permit.sandboxed, "sandbox": permit.level.value}
    if finished and session.ended_by:
        rest["ended_by"] = session.ended_by
    room = MAX_REPLY_BYTES - len(json.dumps(rest)) - MAX_NOTE_CHARACTERS
    output = child.output.take(max(min(limit, room), 1), final=finished)
    notes = list(_at_the_end(session)) if finished else []
    passing = list(_on_the_permit(permit))
    if confined:
        failed = bool(finished and child.exit_code and not session.ended_by)
        passing = [*hints.hints(confined, output, failed=failed, since=session.started), *passing]
    notes += [note for note in passing if finished or note not in session.told]
    session.told.update(passing)
    note = clip(" ".join(filter(None, notes)), MAX_NOTE_CHARACTERS)
    return {"output": output, **rest, **({"note": note} if note else {})}


def _on_the_permit(permit: Permit) -> Iterator[str]:
    if not permit.terms.shell and cmdline.substitutes(permit.line):
        yield "There is no shell, so the $(…), `…` or $NAME in double quotes was passed as text. Write the text itself."
    if permit.timeout and permit.timeout > permit.seconds():
        yield f"Its timeout is cut to {permit.seconds():,} seconds, which is the most that max_exec_timeout allows."
    if permit.level is Level.LANDLOCK:
        yield f"{levels.summary()} {levels.remedy()}"
    elif not permit.terms.sandbox:
        yield "There is no sandbox: its rule opts out."
    elif permit.level is Level.NONE:
        yield f"There is no sandbox: {landlock.absence()}. {levels.remedy()}"


def _at_the_end(session: Session) -> Iterator[str]:
    confined, settings = session.held.confined, workbench_settings()
    yield _ENDINGS.get(session.ended_by, "")
    yield session.explanation.strip()
    if session.ended_by == "timeout":
        yield (
            f"It ran past its timeout of {session.permit.seconds():,} seconds, and was ended. "
            f"A call may give a timeout of up to {max(settings.max_exec_timeout, session.permit.seconds()):,}."
        )
    if session.child.left_some_running and not session.ended_by:
        yield "What it left running was ended with it. Give a server a call of its own, with a timeout and no &."
    if confined:
        yield confined.scratch.overflow
    if session.child.caps and session.child.has_met_its_process_cap() and session.ended_by != "processes":
        yield caps.too_many_processes(session.child.caps)
    if confined and confined.reverted:
        paths = clip(", ".join(dict(confined.reverted)), 1000)
        yield (
            f"The owner's git would have obeyed {paths}, so that was reverted and the owner is told. "
            f"They can allow it with {hints.allowing(session.permit, '--git-config')}."
        )
    yield session.changes.note
