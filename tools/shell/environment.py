"""What a command runs with: the shell, the owner's PATH, and only those variables that are known to hold no secret."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile

from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes
from hermesbridge.lib.text import clip
from tools.shell import syntax

logger = logging.getLogger(__name__)

LOGIN_SECONDS = 5

_BASH = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash")
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_SYSTEM_EXTRAS = ("/usr/games", "/usr/local/games", "/snap/bin")
_PASSED = re.compile(
    r"HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|TZ|XDG_CONFIG_HOME|XDG_DATA_HOME|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
    r"|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|GIT_CONFIG_GLOBAL"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|NVM_DIR|(CARGO|RUSTUP|JAVA|VOLTA)_HOME|GO(PATH|ROOT)|DOTNET_ROOT"
    r"|SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|PATHEXT|USERPROFILE|USERNAME|HOMEDRIVE|HOMEPATH|(LOCAL)?APPDATA"
    r"|PROGRAM(DATA|FILES|FILES\(X86\))|PROCESSOR_ARCHITECTURE|NUMBER_OF_PROCESSORS"
)
_SESSION = ("SSH_AUTH_SOCK", "GNUPGHOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "XDG_CACHE_HOME")
"""These lead to the owner's agents and keyring, so only a command with no sandbox gets them all."""
_SEARCHERS = ("rg", "ag", "ack", "ug")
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
    """Give the server's PATH in its own order, with what the login shell adds, which a desktop app leaves out."""
    own, login = os.environ.get("PATH", os.defpath).split(os.pathsep), _login_path()
    added = list(takewhile(lambda folder: folder not in _SYSTEM_PATH, own))
    # If the server's PATH has the system's folders ahead of others, the owner chose that, and nothing goes before them.
    is_usual = all(folder in _SYSTEM_PATH + _SYSTEM_EXTRAS for folder in own[len(added) :])
    ahead = takewhile(lambda folder: folder not in ("/usr/bin", "/bin"), login if is_usual else [])
    folders = [*added, *(folder for folder in ahead if folder not in own), *own, *login]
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
                logger.warning("The login shell %s did not end in time, so commands may lack its PATH.", shell)
                processes.end_tree(processes.mark(child.pid), grace=0)
        said.seek(0)
        if found := re.findall(rb"^PATH=(.*)$", said.read(1024 * 1024), re.MULTILINE):
            return os.fsdecode(found[-1]).split(os.pathsep)
    return []


def find_program(name: str, workdir: str, path: Sequence[str]) -> str:
    """Find a command's program. The working folder is not searched, unless the name says so."""
    folders = (workdir,) if os.path.dirname(name) else path
    endings = [""]
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(known)) else known
    for found in (os.path.join(folder, name + ending) for folder in folders for ending in endings):
        if os.path.isfile(found) and os.access(found, os.X_OK):
            return found
    where = f"in {workdir}" if os.path.dirname(name) else "on the owner's PATH"
    raise BridgeError(
        "program_not_found",
        f"There is no executable {clip(name, 200)} {where}.",
        "Check the name, or ask the owner to install it.",
        status=404,
    )


def shell() -> str:
    """Find the system's bash, or else its sh. On Windows it is cmd.exe. None is taken from PATH."""
    if sys.platform == "win32":
        return os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
    return next((path for path in _BASH if os.access(path, os.X_OK)), "/bin/sh")


def shell_name() -> str:
    return "cmd.exe" if syntax.WINDOWS else "bash"


def in_the_shell(line: str, workdir: str, path: Sequence[str]) -> list[str]:
    """Give the words that have the shell run a line."""
    if not syntax.WINDOWS:
        return [shell(), "-c", "--", _searching_the_folder(line)]
    # A plain command is started directly, since cmd.exe would take its single quotes for text, and expand %NAME%.
    with suppress(BridgeError):
        return directly(syntax.plain_words(line), workdir, path)
    line = line.strip()
    if "\n" in line or "\r" in line:  # It would run the first, and drop the others without a word.
        raise BridgeError("shell_syntax", "The shell is cmd.exe, which takes one line.", "Join the commands with &&.")
    return [shell(), *syntax.CMD_FLAGS, line]


def _searching_the_folder(line: str) -> str:
    """These programs search their input if that is a pipe, as a command's is. In a terminal they search the folder.

    So each is kept from the command's own input, which stays open for prompts. What is piped to it still arrives.
    """
    names = [name for name in _SEARCHERS if re.search(rf"(?<![\w./-]){name}(?![\w./-])", line)]
    if not names:
        return line
    body = 'if [ /dev/fd/0 -ef /dev/fd/8 ]; then command {0} "$@" </dev/null; else command {0} "$@"; fi'
    return "exec 8<&0; " + "".join(f"{name}() {{ {body.format(name)}; }}; " for name in names) + line


def would_search_its_input(program: str) -> bool:
    return os.path.basename(program) in _SEARCHERS


def directly(words: Sequence[str], workdir: str, path: Sequence[str]) -> list[str]:
    """Give the words that start a plain command with no shell, whose builtins could run more than they say."""
    return [find_program(words[0], workdir, path), *words[1:]]


def project_path(workdir: str, root: str) -> list[str]:
    """List the project's own folders of programs, nearest first. Those of the workdir need not exist yet."""
    found, folder = [], workdir
    while True:
        own = (os.path.join(folder, ".venv", "bin"), os.path.join(folder, "node_modules", ".bin"))
        found += [each for each in own if os.pathsep not in each and (folder == workdir or os.path.isdir(each))]
        if len(folder) <= len(root):
            return found
        folder = os.path.dirname(folder)


def build(workdir: str, temporary: str, path: Sequence[str], *, tty: bool, sandboxed: bool) -> dict[str, str]:
    given = {
        name: value
        for name, value in os.environ.items()
        if _PASSED.fullmatch(name)
        or (_PROXY.fullmatch(name) and "@" not in value)
        or (name in _SESSION and not sandboxed)
    }
    given.setdefault("LANG", "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8")
    if sys.platform == "win32":  # Python would write the system's code page to a pipe.
        given["PYTHONIOENCODING"] = "utf-8"
    given |= _UNATTENDED | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
    return given | {"PATH": os.pathsep.join(path), "PWD": workdir, "TERM": "xterm" if tty else "dumb"}
