"""A reply gives a session's new output, with notes on whatever its client could not guess.

Where the sandbox seems to have caused a failure, a note says what was refused, and which command would allow it.
"""

import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from hermesbridge.approvals import queue
from hermesbridge.background import pools
from hermesbridge.fields import lines
from hermesbridge.gate import calls
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from tools.access import paths
from tools.changes import summary
from tools.commands import sessions
from tools.commands.permits import Permit
from tools.commands.process import MAX_REPLY_BYTES
from tools.commands.sessions import Session
from tools.fs.paths import is_inside
from tools.models import workbench_settings
from tools.sandbox import caps, landlock, levels, mounts, policy
from tools.sandbox.levels import SandboxLevel
from tools.sandbox.policy import SYSTEM, inside_any
from tools.sandbox.sandbox import Sandbox
from tools.shell.syntax import ShellLine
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
_NETWORK = re.compile(
    r"resolve host|name resolution|getaddrinfo|EAI_AGAIN|\bENOTFOUND|network is unreachable|ENETUNREACH"
    r"|connection refused|(couldn't|failed to) connect|ECONNREFUSED|new connection|(connect|listen|bind) EACCES"
    r"|urlopen error|dial (tcp|udp)|socket\.(py|socket)|socket: permission",
    re.IGNORECASE,
)
_HOST = re.compile(
    r"(?:host(?:name)?:? '?|host='|EAI_AGAIN |ENOTFOUND |ECONNREFUSED |connect to |://(?:[^/@\s]+@)?)"
    r"([a-z0-9-]+(?:\.[a-z0-9-]+)+|localhost)(?:(?::| port |', port=)(\d{1,5}))?",
    re.IGNORECASE,
)
_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)
_READ_ONLY = re.compile(r"read-only file system|EROFS|resource busy|EBUSY|could not (write|lock) config", re.I)
_MISSING = re.compile(r"no such file|ENOENT|not found|cannot (find|open|access)|does not exist|nonexistent", re.I)
_WRITES = re.compile(r"\b(create|write|writing|mkdir|touch|remove|unlink|rename)\b(?![/.])", re.IGNORECASE)
_AGENT = re.compile(r"authentication agent|agent socket|no private key found|failed to sign|\(publickey|load key", re.I)
_GIT_CONTROL = re.compile(r"\.git/(config|hooks)|could not (write|lock) config|config-file failed")
_INTERRUPTED = re.compile(r"interrupted system call|\bEINTR: ", re.IGNORECASE)
_QUOTES = "'\"`\u2018\u2019"
_PATH = re.compile(
    rf"[{_QUOTES}]([~./][^{_QUOTES}]{{0,500}})[{_QUOTES}]"
    rf"|(?<![\w/:.])((?:~|\.\.?|\.?[\w-]{{1,255}}+)?/[^\s:,;){_QUOTES}]{{1,500}})"
)
_MAX_CHARACTERS = 20_000


async def collect(session: Session, seconds: float, limit: int) -> dict[str, Any]:
    """Wait until it ends, prompts, or the time is up. Then give the output that its client has not seen."""
    await sessions.wait(session, seconds)
    if calls.hung_up():  # The output waits for a call that can deliver it.
        return {}
    finished = session.done.is_set()
    if finished:
        sessions.retire(session)
    return await pools.quick(_build, session, limit, finished)


def _build(session: Session, limit: int, finished: bool) -> dict[str, Any]:
    child, permit, sandbox = session.child, session.permit, session.sandbox
    rest: dict[str, Any] = {"session_id": session.id}
    if finished:
        rest = {"exit_code": child.exit_code, **session.changes.as_reply()}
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
    passing = list(_on_the_permit(permit))
    if sandbox:
        failed = bool(finished and child.exit_code and not session.ended_by)
        passing = [*_hints(permit, sandbox, output, failed=failed, since=session.started), *passing]
    if session.witness:
        passing = [*_on_the_witness(session.witness, output, finished=finished), *passing]
    if session.questions:
        passing += session.questions.notes
    if question and session.questions and session.questions.loss:
        notes.append(f"It waits for the owner. {question.reason} Give the user the url, then wait with write_stdin.")
    elif question:
        notes.append(f"Some of its files wait for the owner's yes. {question.reason} Give the user the url.")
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
    if _INTERRUPTED.search(output[-_MAX_CHARACTERS:]):
        yield (
            "A signal may have interrupted a write while undo was noting it. Run it again. If it keeps failing so, "
            f"the owner can run `{program.NAME} config set witness_commands false`."
        )


def _on_the_permit(permit: Permit) -> Iterator[str]:
    if permit.timeout and permit.timeout > permit.seconds():
        yield f"Its timeout is cut to {permit.seconds():,} seconds, which is the most that max_exec_timeout allows."
    if permit.level is SandboxLevel.LANDLOCK:
        yield f"{levels.summary()} {levels.remedy()}"
    elif not permit.rights.sandbox:
        yield "There is no sandbox: its rule opts out."
    elif permit.level is SandboxLevel.NONE:
        yield f"There is no sandbox: {landlock.absence()}. {levels.remedy()}"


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
        paths = clip(", ".join(dict(sandbox.reverted)), 1000)
        yield (
            f"The owner's git would have obeyed {paths}, so that was reverted and the owner is told. "
            f"They can allow it with {_allowing(session.permit, '--git-config')}."
        )
    yield session.changes.note


def _allowing(permit: Permit, *flags: str) -> str:
    """Give the command that makes a rule for a permit's line, with the terms that it has and these flags."""
    rule, rights, line = permit.rule, permit.rights, ShellLine.read(permit.line)
    if rule.line.words and not rule.exact:
        words = [rule.line.text]
    elif line.words:
        words = [clip(line.text, 1000), "--exact"]
    else:
        words = ["--shell", clip(line.text, 1000)]
    switches = {
        "--ask": rule.ask,
        "--network": rights.network,
        "--read-protected": rights.read_protected,
        "--git-config": rights.git_config,
    }
    words += [flag for flag, is_on in switches.items() if is_on]
    options = [("--root", rule.root), ("--timeout", rule.timeout)]
    options += [("--read", each) for each in rights.read_folders] + [("--write", each) for each in rights.write_folders]
    words += [word for flag, value in options if value for word in (flag, str(value))]
    return f"`{program.NAME} rule add {program.quote(*words, *flags)}`"


def _hints(permit: Permit, sandbox: Sandbox, output: str, *, failed: bool, since: float) -> Iterator[str]:
    """Explain whatever in a command's output looks like the sandbox's doing."""
    output = output[-_MAX_CHARACTERS:]
    yield from _refused_hosts(sandbox, since)
    if named := _masks_named(permit, sandbox, output, failed=failed):
        yield (
            f"{', '.join(named[:3])}: protected, so a stand-in or git's version is shown, and it cannot be changed. "
            f"The owner can allow that with {_allowing(permit, '--read-protected')}."
        )
    is_about_git = False
    if sandbox.guard and _GIT_CONTROL.search(output):
        is_about_git = failed or bool(_READ_ONLY.search(output))
    if is_about_git:
        yield (
            "Git's configuration and hooks are read-only here. `git -c KEY=VALUE` and `git config --global` work. "
            f"The owner can allow it with {_allowing(permit, '--git-config')}."
        )
    # The exit code of a pipe is that of its last command.
    if not (failed or (permit.in_shell and re.search(r"[|;\n]", permit.line))):
        return
    if _AGENT.search(output):
        yield f"The sandbox has no ssh or gpg agent and no keys. {_opt_out(permit)}"
    elif _NETWORK.search(output) and not permit.rights.network:
        yield _no_network(permit, sandbox, output)
    elif found := next(_files(permit, sandbox, output, failed=failed), None):
        yield found
    elif sandbox.system and _READ_ONLY.search(output) and not named and not is_about_git:
        yield (
            "The sandbox lets it write only in writable roots, ~ and /tmp, and not beside the bridge's own files. "
            f"A folder that holds a protected file or a repository cannot be moved or removed. {_opt_out(permit)}"
        )


def _masks_named(permit: Permit, sandbox: Sandbox, output: str, *, failed: bool) -> list[str]:
    """List the hidden files that the line or its complaints name: by their path if any is, and else by name."""
    complaints = [line for line in output.splitlines() if failed or _READ_ONLY.search(line)]
    text, workdir = "\n".join([permit.line, *complaints]), permit.workdir

    def is_said(name: str) -> bool:
        return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))

    hidden = sandbox.masks.hidden if sandbox.masks else []
    by_name = [path for path in hidden if is_said(os.path.basename(path))]
    return [path for path in by_name if is_said(os.path.relpath(path, workdir))] or by_name


def _opt_out(permit: Permit) -> str:
    return f"The owner can run it with no sandbox: {_allowing(permit, '--no-sandbox')}."


def _listing(hosts: list[str]) -> str:
    every = dict.fromkeys([*lines(workbench_settings().sandbox_hosts), *hosts])
    return f"`{program.NAME} config set sandbox_hosts {program.quote(','.join(every))}`"


def _refused_hosts(sandbox: Sandbox, since: float) -> Iterator[str]:
    if not sandbox.loopback:
        return
    refusals = [each for each in list(sandbox.loopback.proxy.refusals) if each.at >= since]
    if hosts := list(dict.fromkeys(each.needs for each in refusals if each.needs))[:5]:
        names = ", ".join(dict.fromkeys(each.host for each in refusals if each.needs in hosts))
        yield f"The sandbox refused a connection to {names}. The owner can allow it with {_listing(hosts)}."
    elif refusals:
        yield "The sandbox never connects to the bridge itself."


def _no_network(permit: Permit, sandbox: Sandbox, output: str) -> str:
    found = _HOST.search(output) or _HOST.search(permit.line)
    host = clip(found[1], 253) if found else ""
    if found and found[2]:
        host += f":{found[2]}"
    whole = f"Call again with network, which asks the owner, or they can run {_allowing(permit, '--network')}."
    none = f"has no network to reach {host}" if host else "has no network"
    if not sandbox.loopback:
        return f"This looks like the sandbox, which {none}. {whole}"
    if found and found[1] in ("localhost", "127.0.0.1"):
        return (
            "The sandbox has a loopback of its own, where only your running commands listen. "
            f"If {host} is a service on the owner's machine, they can allow it with {_listing([host])}."
        )
    if re.search(r"connection refused|ECONNREFUSED", output, re.IGNORECASE):
        return f"The sandbox has a loopback of its own, where only your running commands listen. {whole}"
    return f"The sandbox {none}, only a proxy for HTTP to listed hosts. {whole}"


def _files(permit: Permit, sandbox: Sandbox, output: str, *, failed: bool) -> Iterator[str]:
    folders = sandbox.outer_git_folders()
    if folders and "not a git repository" in output:
        yield _outside(permit, sandbox, os.path.dirname(folders[0]), writes=True) + f" {levels.remedy()}".rstrip()
    for line in output.splitlines()[::-1][:200]:
        if not (_DENIED.search(line) or _READ_ONLY.search(line) or _MISSING.search(line)):
            continue
        is_write = bool(_READ_ONLY.search(line) or _WRITES.search(line))
        for path in islice(_paths(permit, sandbox, line), 5):
            if unsaved := [folder for folder in sandbox.unsaved_history if is_inside(path, folder)]:
                yield (
                    f"{unsaved[0]} is read-only for a line that no rule allows, because undo has no copy of it. "
                    f"The owner can allow plain git commands there with `{program.NAME} rule add git`."
                )
            elif inside_any(path, [*sandbox.policy.deny_read, *paths.bridge_files(), "/proc", "/sys"]):
                continue
            elif not sandbox.policy.may_read(path) and os.path.exists(path):
                yield _outside(permit, sandbox, path, writes=is_write)
            elif is_write or _DENIED.search(line):
                if not sandbox.policy.may_write(path) and _could_be_opened(path):
                    yield _outside(permit, sandbox, path, writes=True)
    python = os.path.realpath(os.path.join(permit.workdir, ".venv", "bin", "python"))
    if failed and os.path.exists(python) and not sandbox.policy.may_read(python):
        yield _outside(permit, sandbox, python, writes=False)
    if not sandbox.system and re.search(r"out of pty devices|SemLock|sem_open|/dev/(shm|ptmx)", output):
        yield f"Landlock alone gives no /dev/shm and no new terminal (/dev/ptmx). {_opt_out(permit)}"
    if not sandbox.system and _DENIED.search(output):
        hint = (
            "This may be the sandbox: a command writes only in writable roots and $TMPDIR, and reads little else. "
            f"The owner can add the folder: {_allowing(permit, '--write', 'FOLDER')}."
        )
        if any(is_inside(hole, permit.workdir) for hole in sandbox.policy.deny_write):
            hint = (
                "The workdir holds a folder that commands may not change, so nothing can be created or removed "
                f"directly in it: work in a subfolder. {hint}"
            )
        yield hint


def _could_be_opened(path: str) -> bool:
    """Tell whether it makes sense to ask the owner for the right to write a path."""
    folder = os.path.dirname(path)
    return folder != "/" and os.access(folder, os.W_OK) and not inside_any(path, SYSTEM)


def _paths(permit: Permit, sandbox: Sandbox, line: str) -> Iterator[str]:
    """Give the real paths on the host that a line of output may name."""
    found = _PATH.findall(line[:2000])
    # A message often begins with the path of the program that prints it.
    if len(found) > 1 and line.startswith(f"{found[0][1]}:"):
        del found[0]
    for quoted, bare in found:
        path = (quoted or bare).replace("\0", "")
        for home in ("~", mounts.HOME, sandbox.scratch.home):
            path = policy.owners_home() + path.removeprefix(home) if is_inside(path, home) else path
        yield os.path.realpath(os.path.join(permit.workdir, path))


def _outside(permit: Permit, sandbox: Sandbox, path: str, *, writes: bool) -> str:
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    if os.path.basename(folder) == "bin":
        folder = os.path.dirname(folder)
    if is_inside(policy.owners_home(), folder) and os.path.exists(path):  # The whole home is too much to ask for.
        folder = path
    verb = "write" if writes else "read"
    frozen = [each for each in permit.folders.frozen if is_inside(path, each)]
    if writes and frozen:
        command = f"`{program.NAME} root add {program.quote(max(frozen, key=len))}`"
    elif permit.is_listed or not os.path.isdir(folder) or "/." in folder:
        command = _allowing(permit, f"--{verb}", folder)
    elif writes:
        command = f"`{program.NAME} root add {program.quote(folder)}`"
    else:
        command = f"`{program.NAME} root add {program.quote(folder)} --read-only`"
    return f"The sandbox does not let it {verb} {clip(path, 500)}. The owner can add the folder: {command}."
