"""Hints explain what in a command's output is the sandbox's doing, and with which argument to repeat the call."""

import json
import os
import re
import stat
from collections.abc import Iterator
from itertools import islice

from hermesbridge.lib.text import clip
from tools.access import paths
from tools.changes import summary
from tools.commands import sessions
from tools.commands.permits import READ_ONLY, Permit
from tools.commands.sessions import Session
from tools.fs.paths import is_inside
from tools.sandbox import levels, mounts, policy
from tools.sandbox.policy import SYSTEM, inside_any
from tools.sandbox.sandbox import Sandbox

_NETWORK = re.compile(
    r"resolve host|name resolution|getaddrinfo|EAI_AGAIN|\bENOTFOUND|network is unreachable|ENETUNREACH"
    r"|connection refused|(couldn't|failed to) connect|ECONNREFUSED|new connection|(connect|listen|bind) EACCES"
    r"|urlopen error|dial (tcp|udp)|socket\.(py|socket)|socket: permission",
    re.IGNORECASE,
)
_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)
_READ_ONLY = re.compile(r"read-only file system|EROFS|resource busy|EBUSY|could not (write|lock) config", re.I)
_MISSING = re.compile(r"no such file|ENOENT|not found|cannot (find|open|access)|does not exist|nonexistent", re.I)
_WRITES = re.compile(r"\b(create|write|writing|mkdir|touch|remove|unlink|rename)\b(?![/.])", re.IGNORECASE)
_AGENT = re.compile(r"authentication agent|agent socket|no private key found|failed to sign|\(publickey|load key", re.I)
_GIT_CONTROL = re.compile(r"\.git/(config|hooks)|could not (write|lock) config|config-file failed")
_SIGN_IN = re.compile(r"could not read (Username|Password)|does not appear to be a git repository")
_DOCKER = re.compile(r"(docker|podman)\.sock|connect to the Docker daemon", re.IGNORECASE)
_PORT_IS_TAKEN = re.compile(r"address already in use|EADDRINUSE|port (\d+ )?is (already )?in use", re.IGNORECASE)
_ENDS_WITH_CD = re.compile(r"(?:\A|[;&\n])\s*(cd|export|source|\.)\s+[^;&|\n]*[;\s]*\Z")
_QUOTES = "'\"`\u2018\u2019"
_PATH = re.compile(
    rf"[{_QUOTES}]([~./][^{_QUOTES}]{{0,500}})[{_QUOTES}]"
    rf"|(?<![\w/:.])((?:~|\.\.?|\.?[\w-]{{1,255}}+)?/[^\s:,;){_QUOTES}]{{1,500}})"
)
MAX_CHARACTERS = 20_000


def repeat_with(argument: str, value: object = True) -> str:
    return f"Repeat the call with {argument}: {json.dumps(value, ensure_ascii=False)}, which asks the owner."


def of(session: Session, output: str, *, finished: bool) -> Iterator[str]:
    permit, output = session.permit, output[-MAX_CHARACTERS:]
    failed = bool(finished and session.child.exit_code and not session.ended_by)
    if finished and (found := _ENDS_WITH_CD.search(permit.line[-300:])):
        remedy = "Give workdir" if found[1] == "cd" else "Join it to the command with &&"
        yield f"Each call has a new shell, so that does not last. {remedy}."
    if _PORT_IS_TAKEN.search(output):
        yield _ports_of_others(session)
    if session.sandbox:
        yield from _on_the_sandbox(session, session.sandbox, output, failed=failed)


def _ports_of_others(session: Session) -> str:
    holders = sessions.holders_of_ports(session.permit.caller).items()
    said = (
        f"Your session {other.id} ({clip(sessions.first_line(other.permit.line), 60)}) holds port {port}."
        for port, other in holders
        if other is not session
    )
    return " ".join(islice(said, 5))


def _on_the_sandbox(session: Session, sandbox: Sandbox, output: str, *, failed: bool) -> Iterator[str]:
    permit = session.permit
    named = _masks_named(permit, sandbox, output, failed=failed)
    if not named and sandbox.masks and "grep" not in permit.line:
        named = sandbox.masks.read_env_files()
    if named:
        names = summary.names([summary.relative(path, permit.project) for path in named], most=3)
        yield f"{names}: protected, so it saw only a read-only stand-in. If that matters: {repeat_with('secrets')}"
    is_about_git = False
    if sandbox.guard and _GIT_CONTROL.search(output):
        is_about_git = failed or bool(_READ_ONLY.search(output))
    if is_about_git:
        yield (
            "Git's hooks, and most of its configuration, are read-only here. `git -c KEY=VALUE` and "
            f"`git config --global` work. For anything else: {repeat_with('no_sandbox')}"
        )
    # The exit code of a pipe is that of its last command.
    if not (failed or (permit.in_shell and re.search(r"[|;\n]", permit.line))):
        return
    if session.network.notes or session.network.open:
        return
    if _DOCKER.search(output):
        yield f"The sandbox has no Docker, which could change the whole machine. {repeat_with('no_sandbox')}"
    elif _AGENT.search(output):
        yield f"The sandbox has no ssh or gpg agent and no keys. {repeat_with('no_sandbox')}"
    elif _NETWORK.search(output) and not permit.rights.network and not _names_a_socket(permit, sandbox, output):
        yield _no_network(sandbox, output)
    elif found := next(_files(permit, sandbox, output, failed=failed), None):
        yield found
    elif _SIGN_IN.search(output) and not session.network.has_used_a_remote:
        yield f"Give git's repository as workdir, so that the owner is asked. Or else: {repeat_with('no_sandbox')}"
    elif sandbox.system and _READ_ONLY.search(output) and not named and not is_about_git:
        yield (
            "The sandbox lets it write only in writable roots, ~ and /tmp, and not beside the bridge's own files. A "
            "folder that holds a protected file or a repository cannot be moved or removed. "
            + repeat_with("no_sandbox")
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


def _no_network(sandbox: Sandbox, output: str) -> str:
    if not sandbox.loopback:
        return f"The sandbox has no network. {repeat_with('network')}"
    if not re.search(r"connection refused|ECONNREFUSED|connect to (localhost|127\.)", output, re.IGNORECASE):
        return f"The sandbox reaches other hosts only through its HTTP proxy. {repeat_with('network')}"
    if sandbox.witness:  # It would have led to a question, had the owner's machine answered there.
        return ""
    return f"The sandbox has a loopback of its own. For a service of the owner's: {repeat_with('network')}"


def _is_a_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _names_a_socket(permit: Permit, sandbox: Sandbox, output: str) -> bool:
    return any(_is_a_socket(path) for line in output.splitlines()[-20:] for path in _paths(permit, sandbox, line))


def _files(permit: Permit, sandbox: Sandbox, output: str, *, failed: bool) -> Iterator[str]:
    folders = sandbox.outer_git_folders()
    if folders and "not a git repository" in output:
        yield f"{_outside(permit, os.path.dirname(folders[0]), writes=True)} {levels.remedy()}".rstrip()
    for line in output.splitlines()[::-1][:200]:
        if not any(each.search(line) for each in (_DENIED, _READ_ONLY, _MISSING, _SIGN_IN)) and "socket" not in line:
            continue
        is_write = bool(_READ_ONLY.search(line) or _WRITES.search(line))
        if _SIGN_IN.search(line) and "push" in permit.line:  # Leave to write there would open that remote's hooks.
            continue
        for path in islice(_paths(permit, sandbox, line), 5):
            if any(is_inside(path, folder) for folder in sandbox.unsaved_history):
                yield f"That repository is read-only, because undo has no copy of it. {repeat_with('no_sandbox')}"
            elif inside_any(path, [*sandbox.policy.deny_read, *paths.bridge_files(), "/proc", "/sys", "/dev"]):
                continue
            elif _is_a_socket(path):
                yield f"The sandbox shuts the socket {clip(path, 500)}. {repeat_with('folders', [path])}"
            elif not sandbox.policy.may_read(path) and os.path.exists(path):
                yield _outside(permit, path, writes=is_write)
            elif is_write or _DENIED.search(line):
                if not sandbox.policy.may_write(path) and _could_be_opened(path):
                    yield _outside(permit, path, writes=True)
    python = os.path.realpath(os.path.join(permit.workdir, ".venv", "bin", "python"))
    if failed and os.path.exists(python) and not sandbox.policy.may_read(python):
        yield _outside(permit, python, writes=False)
    if not sandbox.system and re.search(r"out of pty devices|SemLock|sem_open|/dev/(shm|ptmx)", output):
        yield f"Landlock alone gives no /dev/shm and no new terminal (/dev/ptmx). {repeat_with('no_sandbox')}"
    if not sandbox.system and _DENIED.search(output):
        hint = (
            "This may be the sandbox: a command writes only in writable roots and $TMPDIR, and reads little else. "
            f"{repeat_with('folders', ['FOLDER'])}"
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


def _outside(permit: Permit, path: str, *, writes: bool) -> str:
    said = f"The sandbox does not let it {'write' if writes else 'read'} {clip(path, 500)}."
    if writes and inside_any(path, permit.folders.frozen):
        return f"{said} The owner has closed that root to commands."
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    if os.path.basename(folder) == "bin":
        folder = os.path.dirname(folder)
    if is_inside(policy.owners_home(), folder) and os.path.exists(path):  # The whole home is too much to ask for.
        folder = path
    return f"{said} {repeat_with('folders', [folder if writes else folder + READ_ONLY])}"
