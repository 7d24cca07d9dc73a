"""A reply gives a session's new output, with notes on whatever its client could not guess and must act on."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hermesbridge.approvals import queue
from hermesbridge.background import pools
from hermesbridge.gate import calls
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Approval
from tools.changes import summary
from tools.commands import hints, sessions
from tools.commands.process import MAX_REPLY_BYTES
from tools.commands.sessions import Session
from tools.models import workbench_settings
from tools.sandbox import caps
from tools.witness.witness import Witness

MAX_NOTE_CHARACTERS = 4000

_ENDINGS = {
    "kill": "It was killed.",
    "task": "It was ended with its task.",
    "owner": "The owner stopped it.",
    "forbidden": "It was ended, because the owner changed a switch, root or rule that it ran under.",
    "shutdown": "It was ended, because the bridge is stopping.",
    "error": "It was ended, because the bridge failed to watch it. The owner should see the server's log.",
}
_INTERRUPTED = re.compile(r"interrupted system call|\bEINTR: ", re.IGNORECASE)


async def collect(session: Session, seconds: float, limit: int) -> dict[str, Any]:
    """Wait until it ends, prompts, or the time is up. Then give the output that its client has not seen."""
    await sessions.wait(session, seconds)
    if calls.hung_up():  # The output waits for a call that can deliver it.
        return {}
    finished = session.done.is_set()
    if finished:
        sessions.retire(session)
    else:
        await session.look_for_servers()
    return await pools.quick(_build, session, limit, finished)


def _build(session: Session, limit: int, finished: bool) -> dict[str, Any]:
    child, permit = session.child, session.permit
    rest: dict[str, Any] = {"session_id": session.id}
    if finished:
        rest = {"exit_code": child.exit_code, **session.changes.as_reply(permit.project)}
    elif session.servers.urls:
        rest["urls"] = list(session.servers.urls.values())
    rest |= {"sandboxed": permit.sandboxed, "sandbox": permit.level.value}
    if finished and session.ended_by:
        rest["ended_by"] = session.ended_by
    question = session.question
    if question:
        rest["approval"] = queue.for_client(question)
        session.told.add(question.public_id)
    room = MAX_REPLY_BYTES - len(json.dumps(rest)) - MAX_NOTE_CHARACTERS
    output = child.output.take(max(min(limit, room), 1), final=finished)
    notes = list(_at_the_end(session)) if finished else []
    passing = [*session.network.notes, *hints.of(session, output, finished=finished)]
    if permit.timeout and permit.timeout > permit.seconds():
        passing.append(f"Its timeout is cut to {permit.seconds():,} seconds, the most that max_exec_timeout allows.")
    if session.witness:
        passing = [*_on_the_witness(session.witness, output, finished=finished), *passing]
    if session.questions:
        passing += session.questions.notes
    if question:
        notes.append(_on_its_question(session, question, finished=finished))
    notes += [note for note in passing if finished or note not in session.told]
    session.told.update(passing)
    note = clip(" ".join(filter(None, notes)), MAX_NOTE_CHARACTERS)
    if note:
        rest["note"] = note
    return {"output": output, **rest}


def _on_the_witness(witness: Witness, output: str, *, finished: bool) -> Iterator[str]:
    seen = witness.testimony()
    refusals = seen.refusals
    if finished and not seen.is_whole:
        yield "The process that notes its writes for undo died, so each later write failed. Run it again."
    if refusals:
        paths = summary.names([encodable(refusal.path) for refusal in refusals], most=3)
        yield f"It was kept from changing {paths}, because undo could not bring that back. {refusals[0].why}."
    if seen.lost_drafts:
        paths = summary.names(list({encodable(lost.path): None for lost in seen.lost_drafts}), most=3)
        yield f"It has not changed {paths}. {encodable(seen.lost_drafts[0].why)}"
    if _INTERRUPTED.search(output[-hints.MAX_CHARACTERS :]):
        yield (
            "A signal may have interrupted a write while undo was noting it. Run it again. If it keeps failing so, "
            f"the owner can run `{program.NAME} config set witness_commands false`."
        )


def _on_its_question(session: Session, question: Approval, *, finished: bool) -> str:
    if question.source in (Approval.HOST, Approval.REMOTE):
        if finished:
            return f"The owner is asked about {question.command}. Give the user the url. After a yes, run it again."
        return f"It waits for the owner's yes to {question.command}. Give the user the url, then wait with write_stdin."
    if session.questions and session.questions.loss:
        return f"It waits for the owner. {question.reason} Give the user the url, then wait with write_stdin."
    return f"Some of its files wait for the owner's yes. {question.reason} Give the user the url."


def _at_the_end(session: Session) -> Iterator[str]:
    sandbox, settings = session.sandbox, workbench_settings()
    yield _ENDINGS.get(session.ended_by, "")
    yield session.explanation.strip()
    if session.ended_by == "timeout":
        yield (
            f"It ran past its timeout of {session.permit.seconds():,} seconds, and was ended. "
            f"A call may give a timeout of up to {max(settings.max_exec_timeout, session.permit.seconds()):,}."
        )
    if session.child.left_some_running and not session.ended_by:
        yield "What it left running was ended with it. Give a server a call of its own, with a timeout and no &."
    if sandbox:
        yield sandbox.scratch.overflow
    if session.child.caps and session.child.has_met_its_process_cap() and session.ended_by != "processes":
        yield caps.too_many_processes(session.child.caps)
    if sandbox and sandbox.reverted:
        paths = summary.names([summary.relative(path, session.permit.project) for path in dict(sandbox.reverted)])
        yield (
            f"The owner's git would have obeyed {paths}, so that was reverted and the owner is told. "
            f"{hints.repeat_with('no_sandbox')}"
        )
    yield session.changes.note
