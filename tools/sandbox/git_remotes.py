"""Telling a sandbox's git to reach its remotes through `git_shim`.

Git has one setting for every connection by ssh. For HTTP and for folders it has one for each remote, so those are
looked up before the command starts: in its own repository and submodules, in those that its line names, and in the
line itself.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from tools.git import config, repository
from tools.sandbox import git_controls, git_shim, mounts, network
from tools.sandbox.home import PrivateHome
from tools.shell import mentions

HELPER = "hermesbridge"
MAX_REPOSITORIES = 32

_BY_SSH = re.compile(r"ssh://|[^/:]+:(?!//|:)")
_OTHER_SCHEME = re.compile(r"(?!https?://|file://)[\w+.-]+(::|://)")
_SIGNS_IN_ITS_OWN_WAY = re.compile(r"credential\.(\*\.)?helper|http\.(\*\.)?(extraheader|ssl|cookie)")


def lead_through_the_bridge(home: PrivateHome, line: str, git_folders: Iterable[str]) -> None:
    """Put the shim into a command's home, with the settings that make git use it."""
    shim = home.write("git_shim.py", _SHIM)
    start = shlex.join([mounts.python(), "-I", "-S", shim, str(network.PROXY_PORT)])
    home.write(f"git-remote-{HELPER}", f'#!/bin/sh\nexec {start} helper "$@"\n')
    os.chmod(os.path.join(home.copies, f"git-remote-{HELPER}"), 0o755)
    home.more_git_settings += [("core.sshcommand", f"{start} ssh"), ("ssh.variant", "ssh")]
    home.more_git_settings.append((f"protocol.{HELPER}.allow", "always"))

    top = repository.top_of(home.workdir)
    folders = [repository.git_folder(top)] if top else [os.path.join(home.workdir, ".git")]
    folders += [each for each in git_folders if Path(each).parent.name in line]
    commons = list(dict.fromkeys(map(repository.common_folder, folders)))
    if "git" in line:
        modules = (os.path.join(glob.escape(commons[0]), "modules", below, "config") for below in ("*", "*/*"))
        commons += [os.path.dirname(path) for pattern in modules for path in glob.iglob(pattern)]
    added = _added_by(line)
    for folder in commons[:MAX_REPOSITORIES]:
        names = {name for name, address in [*_remotes_of(folder), *added] if _needs_the_helper(address)}
        if names:
            settings = [(f"remote.{name}.vcs", HELPER) for name in sorted(names)]
            home.git_settings_of |= {folder: settings, f"{folder}/worktrees/": settings}


def _remotes_of(git_folder: str) -> list[tuple[str, str]]:
    """A repository that signs in by settings of its own is left to do so, since the bridge would not follow them."""
    saved = git_controls.read(os.path.join(git_folder, "config"), config.ControlKind.CONFIG)
    settings = list(config.settings(saved.data if saved else b""))
    if any(setting.name == "remote.*.vcs" for setting in settings):
        return []
    addresses = (setting for setting in settings if setting.name in ("remote.*.url", "remote.*.pushurl"))
    remotes = [(setting.header.split('"')[1], setting.value.strip('"')) for setting in addresses]
    if any(_SIGNS_IN_ITS_OWN_WAY.match(setting.name) for setting in settings):
        return [(name, address) for name, address in remotes if not address.startswith("http")]
    return remotes


def _added_by(line: str) -> list[tuple[str, str]]:
    if "remote" not in line:
        return []
    commands = mentions.commands_in(line)
    return [(words[-2], words[-1]) for words in commands if words[:3] == ("git", "remote", "add") and len(words) > 4]


def _needs_the_helper(address: str) -> bool:
    return not (_BY_SSH.match(address) or _OTHER_SCHEME.match(address))


_SHIM = Path(git_shim.__file__).read_text(encoding="utf-8")
