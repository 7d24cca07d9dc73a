"""What a command is given: the owner's PATH, and only variables known to hold no secret."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes
from hermesbridge.lib.text import clip

LOGIN_SECONDS = 5

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PASSED = re.compile(
    r"HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|TZ|XDG_CONFIG_HOME|XDG_DATA_HOME|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
    r"|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|GIT_CONFIG_GLOBAL"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|NVM_DIR|(CARGO|RUSTUP|JAVA|VOLTA)_HOME|GO(PATH|ROOT)|DOTNET_ROOT"
    r"|SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|PATHEXT|USERPROFILE|USERNAME|HOMEDRIVE|HOMEPATH|(LOCAL)?APPDATA"
    r"|PROGRAM(DATA|FILES|FILES\(X86\))|PROCESSOR_ARCHITECTURE|NUMBER_OF_PROCESSORS"
)
_PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
# Nobody is there to turn a page, use an editor or type a password.
_UNATTENDED = {
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "npm_config_update_notifier": "false",
}


@cache
def owners_path() -> tuple[str, ...]:
    """The server's own additions, such as an active venv, then the login shell's, which a desktop app leaves out."""
    own = os.environ.get("PATH", os.defpath).split(os.pathsep)
    folders = [folder for folder in own if folder not in _SYSTEM_PATH] + _login_path() + own
    # A relative entry would let a client put its own program in the place of an allowed one.
    return tuple(dict.fromkeys(os.path.normpath(folder) for folder in folders if os.path.isabs(folder)))


def _login_path() -> list[str]:
    if sys.platform == "win32":
        return []
    import pwd

    # A file, since something that the shell starts could hold a pipe open for ever.
    with suppress(OSError, KeyError), tempfile.TemporaryFile() as said:
        shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
        command = [shell, "-i", "-l", "-c", "echo; /usr/bin/env"]
        with subprocess.Popen(
            command, cwd="/", stdin=subprocess.DEVNULL, stdout=said, stderr=subprocess.DEVNULL, start_new_session=True
        ) as child:
            try:
                child.wait(LOGIN_SECONDS)
            except subprocess.TimeoutExpired:
                processes.end_tree(processes.mark(child.pid), grace=0)
        said.seek(0)
        if found := re.findall(rb"^PATH=(.*)$", said.read(1024 * 1024), re.MULTILINE):
            return os.fsdecode(found[-1]).split(os.pathsep)
    return []


def find_program(name: str, workdir: str) -> str:
    """Find a command's program. The working folder is not searched, unless the name says so."""
    folders = (workdir,) if os.path.dirname(name) else owners_path()
    endings = [""]
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(known)) else known
    for path in (os.path.join(folder, name + ending) for folder in folders for ending in endings):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    where = f"in {workdir}" if os.path.dirname(name) else "on the owner's PATH"
    raise BridgeError(
        "program_not_found",
        f"There is no executable {clip(name, 200)} {where}.",
        "Check the name, or ask the owner to install it.",
        status=404,
    )


def shell(line: str) -> list[str]:
    """Give the words that run a line in the system's bash, or else its sh. Neither is taken from PATH."""
    for path in ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash", "/bin/sh"):
        if os.access(path, os.X_OK):
            return [path, "-c", "--", line]
    raise BridgeError(
        "shell_syntax",
        "This machine has no bash, so only a command that a rule allows can run.",
        "Run one plain command a call, and ask the owner for a rule.",
    )


def build(workdir: str, temporary: str, tag: str, *, tty: bool, sandboxed: bool) -> dict[str, str]:
    given = {
        name: value
        for name, value in os.environ.items()
        if _PASSED.fullmatch(name) or (_PROXY.fullmatch(name) and "@" not in value)
    }
    given.setdefault("LANG", "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8")
    given |= _UNATTENDED | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
    if sandboxed:
        given |= {"XDG_CACHE_HOME": f"{temporary}/.cache", "npm_config_cache": f"{temporary}/.npm"}
    path = os.pathsep.join(owners_path())
    return given | {"PATH": path, "PWD": workdir, "TERM": "xterm" if tty else "dumb", processes.TAG_VARIABLE: tag}
