"""A trial run shows which sandbox this machine has: the full one, Landlock alone, or none."""

import os
import sys
import tempfile
import threading
from dataclasses import replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from hermesbridge import safe_which
from hermesbridge.lib.text import clip
from tools.models import Rule, workbench_settings
from tools.sandbox import landlock, launcher, spawn
from tools.sandbox.mounts import Bubblewrap, FileSystem, enclose
from tools.sandbox.namespace import new_namespace
from tools.witness import calls
from tools.witness.witness import Witness

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_AS_A_USER = ("--unshare-user", "--cap-drop", "ALL")
# In a user namespace, root would lose its rights over other users' files.
_FILE_RIGHTS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID")
_AS_ROOT = ("--cap-drop", "ALL", *(word for right in _FILE_RIGHTS for word in ("--cap-add", right)))

_lock = threading.Lock()


class SandboxLevel(StrEnum):
    FULL = "bubblewrap"
    LANDLOCK = "landlock"
    NONE = "none"


def best() -> SandboxLevel:
    """Give the best level that works. The first call in a process takes a moment, for the trial."""
    if landlock.absence():
        return SandboxLevel.NONE
    return SandboxLevel.FULL if bubblewrap() else SandboxLevel.LANDLOCK


def bubblewrap() -> Bubblewrap | None:
    with _lock:
        return _trial()[0]


@cache
def _trial() -> tuple[Bubblewrap | None, str]:
    """Find the flags with which a command runs by the real recipe, or else say why none does."""
    program = safe_which.find("bwrap")
    if not program:
        return None, "bubblewrap is not installed"
    said = ""
    # Bubblewrap before 0.8, and one in a container, cannot forbid further user namespaces.
    attempts = [(*_AS_A_USER, "--disable-userns"), _AS_A_USER]
    if os.geteuid() == 0:
        attempts.insert(0, _AS_ROOT)
    for flags in attempts:
        candidate = Bubblewrap(program, flags)
        try:
            namespace = new_namespace(candidate)
        except OSError as error:
            said = str(error.strerror)
            continue
        try:
            grants = [("/", launcher.READ)]
            orders = spawn.SpawnSpec(["/bin/sh", "-c", "echo ran"], "/", {}, False, grants, False, loopback=namespace)
            worked, output = spawn.run(enclose(orders, candidate, FileSystem.minimal()))
        finally:
            os.close(namespace)
        if worked and output == b"ran\n":
            return candidate, ""
        said = output.decode(errors="replace").strip()
    return None, f"bubblewrap does not work here ({clip(' '.join(said.split()), 200)})"


def has_a_witness() -> bool:
    """Tell whether sandboxed commands are witnessed."""
    return workbench_settings().witness_commands and not why_no_witness()


def why_no_witness() -> str:
    """Say why this machine cannot witness a command's writes, or nothing if it can."""
    if calls.seccomp_filter() is None:
        return "the system calls of this kind of processor are not known"
    found = bubblewrap() if best() is SandboxLevel.FULL else None
    if found is None:
        return "that needs the full sandbox"
    with _lock:
        return _witness_trial(found)


@cache
def _witness_trial(found: Bubblewrap) -> str:
    """Have one write witnessed. A container or WSL may hold the only listener, and Yama may shut a process's memory."""
    with tempfile.TemporaryDirectory(prefix="hermesbridge-") as temporary:
        home = Path(temporary).resolve()
        folder, witness = str(home / "root"), Witness("trial", home)
        os.mkdir(folder)
        system = FileSystem.minimal()
        system.show(folder, writable=True)
        grants = [("/", launcher.READ), (folder, launcher.WRITE)]
        try:
            channel = witness.start({folder: folder}, room=1024**2, hides_secrets=True, may_ask=False)
            orders = spawn.SpawnSpec(["/bin/sh", "-c", "echo > trial"], folder, {}, False, grants, False)
            _, output = spawn.run(enclose(replace(orders, witness=channel), found, system))
        finally:
            witness.close()
        if witness.written() == {os.path.join(folder, "trial")}:
            return ""
    return f"a trial write went unseen ({clip(' '.join(output.decode(errors='replace').split()), 200)})"


def summary() -> str:
    """Say which sandbox applies, and why no better one does."""
    level = best()
    if level is SandboxLevel.FULL:
        return "The full sandbox confines commands: bubblewrap, with Landlock inside it."
    if level is SandboxLevel.NONE:
        return f"There is no sandbox on this machine: {landlock.absence()}."
    gaps = f" On this kernel it does not stop {', '.join(landlock.gaps())}." if landlock.gaps() else ""
    return (
        f"Only Landlock confines commands, because {_trial()[1]}. "
        f"It does not hide protected files, and has no private loopback and no proxy.{gaps}"
    )


def remedy() -> str:
    """Say how the owner can get a better sandbox, or nothing if this is the best."""
    level = best()
    if level is SandboxLevel.FULL:
        return ""
    if sys.platform != "linux":
        return "For a sandbox, run the bridge on Linux, in a virtual machine or in WSL 2."
    if level is SandboxLevel.NONE:
        return "Linux 5.13 and later have Landlock, if it is in the kernel's lsm= list and no container blocks it."
    apparmor = (
        "run `sudo apt install apparmor-profiles && sudo install -m 644 "
        "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
        "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
    )
    is_restricted = _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_bytes().strip() == b"1"
    steps = []
    if not safe_which.find("bwrap"):
        steps.append("install bubblewrap (`sudo apt install bubblewrap`)")
    if is_restricted:
        steps.append(f"load its AppArmor rule: {apparmor}")
    usual = "allow user namespaces, which a container or Ubuntu's AppArmor (without bwrap-userns-restrict) may forbid"
    return f"For the full sandbox, {', and '.join(steps) or usual}. Then restart the bridge."


def confines(rule: Rule) -> bool:
    """Say whether this machine would run a rule's commands in a sandbox."""
    return rule.sandbox and not landlock.absence()
