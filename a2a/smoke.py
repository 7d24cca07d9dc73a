"""One task from the owner's terminal. The server carries it; with none running, this process does."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from django.db import connections
from django.db.models import Q

from a2a.dispatch import cancellation, dispatcher, recovery
from a2a.ledger import queries, submit
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import FINAL, State
from a2a.ledger.submit import Submission
from a2a.models import Task
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import bridge_settings
from hermesbridge.storage import config_cache, data_folder, database

POLL_SECONDS = 0.1
START_SECONDS = 30
RECOVERY_SECONDS = 15
NOTICE_SECONDS = 3

Tell = Callable[[str], None]


def ask(message: str, conversation_key: str, tell: Tell) -> Task:
    """Ask Hermes, and give the task once it has ended. `tell` is given what the owner should know meanwhile."""
    if bridge_settings().paused:
        raise BridgeError("paused", "The bridge is paused.", f"Run `{program.NAME} config set paused false`.")
    submission = Submission(OWNER, message, conversation_key=conversation_key, sender=("terminal", "default"))
    with ExitStack() as stack:
        if alone := _stand_in_for_server(stack):
            stack.callback(database.checkpoint)
        task, _ = submit.submit(submission)
        config_cache.poke()
        return asyncio.run(_follow(task, alone, tell))


def _stand_in_for_server(stack: ExitStack) -> bool:
    """Take the server's lock unless a server runs. One that is starting or leaving holds it without listening."""
    deadline = time.monotonic() + START_SECONDS
    while data_folder.running_server() is None:
        with suppress(TimeoutError):
            stack.enter_context(data_folder.lock("server").acquire(timeout=POLL_SECONDS))
            return True
        if time.monotonic() > deadline:
            raise BridgeError(
                "server_running",
                "Another smoke is running, or a server that does not listen.",
                "Wait for it to end, then try again.",
            )
    return False


async def _follow(task: Task, alone: bool, tell: Tell) -> Task:
    if alone:
        # Only this conversation: nobody would be left to follow any other task that was sent.
        scope = Q(conversation=task.conversation_id)
        supervisor.spawn(dispatcher.dispatch(scope))
        supervisor.spawn(recovery.recover(scope))
    try:
        return await _poll(task, alone, tell)
    except asyncio.CancelledError:  # Ctrl-C
        # Before Python 3.11.3, a timeout inside a task that is being cancelled would end it before the poke.
        await supervisor.spawn(cancellation.cancel(task, 10 if alone else 0))
        await pools.database(config_cache.poke)
        raise
    finally:
        await supervisor.stop()
        await pools.database(connections.close_all)


async def _poll(task: Task, alone: bool, tell: Tell) -> Task:
    """Poll the task, since a notifier does not reach another process."""
    started = known_at = time.monotonic()
    told = ""
    while (task := await pools.database(queries.fresh, task)).state not in FINAL:
        now, server = time.monotonic(), data_folder.running_server()
        if task.state != State.OUTCOME_UNKNOWN:
            known_at = now
        elif now - known_at > RECOVERY_SECONDS:
            break
        if not alone and server is None:
            remedy = f"`{program.NAME} runserver` takes up task {task} again, so do not send it twice."
            raise BridgeError("bridge_stopped", "The server stopped.", remedy)
        notice = _notice(task, server, now - started)
        if notice and notice != told:
            tell(notice)
            told = notice
        await asyncio.sleep(POLL_SECONDS)
    return task


def _notice(task: Task, server: data_folder.RunningServer | None, waited: float) -> str:
    if task.approval:
        page = f", or at {server.url}/admin/a2a/task/{task.pk}/change/" if server else "."
        return (
            f"Hermes asks to run a dangerous command. Answer with `{program.NAME} approvals` in another terminal{page}"
        )
    is_waiting = task.state == State.QUEUED and not task.error_code
    if is_waiting and waited > NOTICE_SECONDS:
        return "Waiting for its turn. Ctrl-C cancels it."
    return ""
