"""When the sandbox caused a failure, a hint tells the model what was refused, and the command that would allow it.

A reply gives a session's new output, with notes on whatever its client could not guess.
"""

import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from hermesbridge.background import pools
from hermesbridge.fields import lines
from hermesbridge.gate import calls
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from tools.access import paths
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
from tools.shell import syntax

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
_QUOTES = "'\"`\u2018\u2019"
_PATH = re.compile(
    rf"[{_QUOTES}]([~./][^{_QUOTES}]{{0,500}})[{_QUOTES}]"
    rf"|(?<![\w/:.])((?:~|\.\.?|\.?[\w-]{{1,255}}+)?/[^\s:,;){_QUOTES}]{{1,500}})"
)
_MAX_CHARACTERS = 20_000


def allowing(permit: Permit, *flags: str) -> str:
    """Give the command that makes a rule for a permit's line, with the terms that it has and these flags."""
    terms = permit.terms
    words = ["--shell", clip(syntax.trimmed(permit.line), 1000)]
    if terms.words and (terms.words != (syntax.trimmed(permit.line),) or syntax.plain_words(permit.line)):
        words = [syntax.join(terms.words), *["--exact"] * terms.exact]
    elif plain := syntax.plain_words(permit.line):
        words = [clip(syntax.join(plain), 1000), "--exact"]
    switches = {"--ask": terms.ask, "--network": terms.network, "--read-protected": terms.read_protected}
    words += [flag for flag, is_on in (switches | {"--git-config": terms.git_config}).items() if is_on]
    options = [("--root", terms.root), ("--timeout", terms.timeout)]
    options += [("--read", each) for each in terms.read_folders] + [("--write", each) for each in terms.write_folders]
    words += [word for flag, value in options if value for word in (flag, str(value))]
    return f"`{program.NAME} rule add {program.quote(*words, *flags)}`"


def hints(confined: Sandbox, output: str, *, failed: bool, since: float) -> Iterator[str]:
    """Explain whatever in a command's output looks like the sandbox's doing."""
    permit, output = confined.permit, output[-_MAX_CHARACTERS:]
    yield from _refused_hosts(confined, since)
    if named := _masks_named(confined, output, failed=failed):
        yield (
            f"{', '.join(named[:3])}: protected, so a stand-in or git's version is shown, and it cannot be changed. "
            f"The owner can allow that with {allowing(permit, '--read-protected')}."
        )
    is_about_git = bool(confined.guard and _GIT_CONTROL.search(output) and (_READ_ONLY.search(output) or failed))
    if is_about_git:
        yield (
            "Git's configuration and hooks are read-only here. `git -c KEY=VALUE` and `git config --global` work. "
            f"The owner can allow it with {allowing(permit, '--git-config')}."
        )
    # The exit code of a pipe is that of its last command.
    if not (failed or (permit.terms.shell and re.search(r"[|;\n]", permit.line))):
        return
    if _AGENT.search(output):
        yield f"The sandbox has no ssh or gpg agent and no keys. {_opt_out(permit)}"
    elif _NETWORK.search(output) and not permit.terms.network:
        yield _no_network(confined, output)
    elif found := next(_files(confined, output, failed=failed), None):
        yield found
    elif confined.system and _READ_ONLY.search(output) and not named and not is_about_git:
        yield (
            "The sandbox lets it write only in writable roots, ~ and /tmp, and not beside the bridge's own files. "
            f"A folder that holds a protected file or a repository cannot be moved or removed. {_opt_out(permit)}"
        )


def _masks_named(confined: Sandbox, output: str, *, failed: bool) -> list[str]:
    """List the hidden files that the line or its complaints name: by their path if any is, and else by name."""
    complaints = [line for line in output.splitlines() if failed or _READ_ONLY.search(line)]
    text, workdir = "\n".join([confined.permit.line, *complaints]), confined.permit.workdir

    def is_said(name: str) -> bool:
        return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))

    hidden = confined.masks.hidden if confined.masks else []
    by_name = [path for path in hidden if is_said(os.path.basename(path))]
    return [path for path in by_name if is_said(os.path.relpath(path, workdir))] or by_name


def _opt_out(permit: Permit) -> str:
    return f"The owner can run it with no sandbox: {allowing(permit, '--no-sandbox')}."


def _listing(hosts: list[str]) -> str:
    every = dict.fromkeys([*lines(workbench_settings().sandbox_hosts), *hosts])
    return f"`{program.NAME} config set sandbox_hosts {program.quote(','.join(every))}`"


def _refused_hosts(confined: Sandbox, since: float) -> Iterator[str]:
    refusals = (
        [each for each in list(confined.loopback.proxy.refusals) if each.at >= since] if confined.loopback else []
    )
    if hosts := list(dict.fromkeys(each.needs for each in refusals if each.needs))[:5]:
        names = ", ".join(dict.fromkeys(each.host for each in refusals if each.needs in hosts))
        yield f"The sandbox refused a connection to {names}. The owner can allow it with {_listing(hosts)}."
    elif refusals:
        yield "The sandbox never connects to the bridge itself."


def _no_network(confined: Sandbox, output: str) -> str:
    permit = confined.permit
    found = _HOST.search(output) or _HOST.search(permit.line)
    host = clip(found[1], 253) + (f":{found[2]}" if found[2] else "") if found else ""
    whole = f"Call again with network, which asks the owner, or they can run {allowing(permit, '--network')}."
    none = "has no network" + f" to reach {host}" * bool(host)
    if not confined.loopback:
        return f"This looks like the sandbox, which {none}. {whole}"
    if found and found[1] in ("localhost", "127.0.0.1"):
        return (
            "The sandbox has a loopback of its own, where only your running commands listen. "
            f"If {host} is a service on the owner's machine, they can allow it with {_listing([host])}."
        )
    if re.search(r"connection refused|ECONNREFUSED", output, re.IGNORECASE):
        return f"The sandbox has a loopback of its own, where only your running commands listen. {whole}"
    return f"The sandbox {none}, only a proxy for HTTP to listed hosts. {whole}"


def _files(confined: Sandbox, output: str, *, failed: bool) -> Iterator[str]:
    permit, policy = confined.permit, confined.policy
    if "not a git repository" in output and (folders := confined.outer_git_folders()):
        yield _outside(confined, os.path.dirname(folders[0]), writes=True) + f" {levels.remedy()}".rstrip()
    for line in output.splitlines()[::-1][:200]:
        if not (_DENIED.search(line) or _READ_ONLY.search(line) or _MISSING.search(line)):
            continue
        is_write = bool(_READ_ONLY.search(line) or _WRITES.search(line))
        for path in islice(_paths(confined, line), 5):
            if unsaved := [folder for folder in confined.unsaved_history if is_inside(path, folder)]:
                yield (
                    f"{unsaved[0]} is read-only for a line that no rule allows, because undo has no copy of it. "
                    f"The owner can allow plain git commands there with `{program.NAME} rule add git`."
                )
            elif inside_any(path, [*policy.deny_read, *paths.bridge_files(), "/proc", "/sys"]):
                continue
            elif not policy.may_read(path) and os.path.exists(path):
                yield _outside(confined, path, writes=is_write)
            elif (is_write or _DENIED.search(line)) and not policy.may_write(path) and _could_be_opened(path):
                yield _outside(confined, path, writes=True)
    python = os.path.realpath(os.path.join(permit.workdir, ".venv", "bin", "python"))
    if failed and os.path.exists(python) and not policy.may_read(python):
        yield _outside(confined, python, writes=False)
    if not confined.system and re.search(r"out of pty devices|SemLock|sem_open|/dev/(shm|ptmx)", output):
        yield f"Landlock alone gives no /dev/shm and no new terminal (/dev/ptmx). {_opt_out(permit)}"
    if not confined.system and _DENIED.search(output):
        around = (
            "The workdir holds a folder that commands may not change, so nothing can be created or removed directly "
            "in it: work in a subfolder. "
        )
        yield (
            around * any(is_inside(hole, permit.workdir) for hole in policy.deny_write)
            + "This may be the sandbox: a command writes only in writable roots and $TMPDIR, and reads little else. "
            + f"The owner can add the folder: {allowing(permit, '--write', 'FOLDER')}."
        )


def _could_be_opened(path: str) -> bool:
    """Tell whether it makes sense to ask the owner for the right to write a path."""
    folder = os.path.dirname(path)
    return folder != "/" and os.access(folder, os.W_OK) and not inside_any(path, SYSTEM)


def _paths(confined: Sandbox, line: str) -> Iterator[str]:
    """Give the real paths on the host that a line of output may name."""
    found = _PATH.findall(line[:2000])
    # A message often begins with the path of the program that prints it.
    for quoted, bare in found[len(found) > 1 and line.startswith(f"{found[0][1]}:") :]:
        path = (quoted or bare).replace("\0", "")
        for home in ("~", mounts.HOME, confined.scratch.home):
            path = policy.owners_home() + path.removeprefix(home) if is_inside(path, home) else path
        yield os.path.realpath(os.path.join(confined.permit.workdir, path))


def _outside(confined: Sandbox, path: str, *, writes: bool) -> str:
    permit, folder = confined.permit, path if os.path.isdir(path) else os.path.dirname(path)
    folder = os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder
    if is_inside(policy.owners_home(), folder) and os.path.exists(path):  # The whole home is too much to ask for.
        folder = path
    command = allowing(permit, "--write" if writes else "--read", folder)
    if not permit.terms.words and os.path.isdir(folder) and "/." not in folder:
        command = f"`{program.NAME} root add {program.quote(folder)}{' --read-only' * (not writes)}`"
    if writes and (frozen := [each for each in permit.reach.frozen if is_inside(path, each)]):
        command = f"`{program.NAME} root add {program.quote(max(frozen, key=len))}`"
    verb = "write" if writes else "read"
    return f"The sandbox does not let it {verb} {clip(path, 500)}. The owner can add the folder: {command}."


MAX_NOTE_CHARACTERS = 4000

_ENDINGS = {
    "kill": "It was killed.",
    "task": "It was ended with its task.",
    "owner": "The owner stopped it.",
    "forbidden": "It was ended, because the owner changed a switch, root or rule that it ran under.",
    "shutdown": "It was ended, because the bridge is stopping.",
    "error": "It was ended, because the bridge failed to watch it. The owner should see the server's log.",
}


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
        passing = [*hints(confined, output, failed=failed, since=session.started), *passing]
    notes += [note for note in passing if finished or note not in session.told]
    session.told.update(passing)
    note = clip(" ".join(filter(None, notes)), MAX_NOTE_CHARACTERS)
    return {"output": output, **rest, **({"note": note} if note else {})}


def _on_the_permit(permit: Permit) -> Iterator[str]:
    if not permit.terms.shell and syntax.substitutes(permit.line):
        yield "There is no shell, so the $(…), `…` or $NAME in double quotes was passed as text. Write the text itself."
    if permit.timeout and permit.timeout > permit.seconds():
        yield f"Its timeout is cut to {permit.seconds():,} seconds, which is the most that max_exec_timeout allows."
    if permit.level is SandboxLevel.LANDLOCK:
        yield f"{levels.summary()} {levels.remedy()}"
    elif not permit.terms.sandbox:
        yield "There is no sandbox: its rule opts out."
    elif permit.level is SandboxLevel.NONE:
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
            f"They can allow it with {allowing(session.permit, '--git-config')}."
        )
    yield session.changes.note
