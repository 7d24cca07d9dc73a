"""What `doctor` checks in the workbench.

`doctor` tries the sandbox, and looks over the rules.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hermesbridge import doctor, safe_which
from hermesbridge.lib import program
from tools.changes import journal, purge, snapshots
from tools.commands import process, rule_warnings, rules
from tools.models import Root, Rule, workbench_settings
from tools.sandbox import landlock, launcher, levels, policy
from tools.sandbox.levels import SandboxLevel


@doctor.check("roots")
def roots() -> Iterator[doctor.Finding]:
    enabled = list(Root.objects.filter(enabled=True))
    if not enabled:
        yield doctor.warn("No folder is approved, so clients can read nothing.", f"Run `{program.NAME} root add PATH`.")
    elif findings := [finding for root in enabled if (finding := _examine(root))]:
        yield from findings
    else:
        yield doctor.ok(f"Approved: {', '.join(root.path for root in enabled)}.")


def _examine(root: Root) -> doctor.Finding | None:
    remove = f"`{program.NAME} root remove {program.quote(root.path)}`"
    if not os.path.isdir(root.path):
        return doctor.fail(f"{root.path} is not a folder any more.", f"Put it back, or run {remove}.")
    if (real := os.path.realpath(root.path)) != root.resolved:
        return doctor.fail(
            f"{root.path} leads to {real} now, which was never approved.",
            f"If that is right, run `{program.NAME} root add {program.quote(root.path)}`.",
        )
    if not os.access(real, os.R_OK | os.X_OK):
        return doctor.fail(f"{root.path} cannot be read.", f"Change its permissions, or run {remove}.")
    if not root.read_only and Path.home().resolve().is_relative_to(real):
        return doctor.warn(
            f"{root.path} holds your whole home folder, so a patch could change what your shell runs.",
            f"Approve single projects, and run {remove}.",
        )
    return None


@doctor.check("rg")
def rg() -> Iterator[doctor.Finding]:
    if not (path := safe_which.find("rg")):
        detail = "rg is not on PATH, outside the writable roots, so find is slower and takes no regular expression."
        yield doctor.warn(detail, "Install ripgrep.")
        return
    try:
        said = subprocess.run([path, "--version"], capture_output=True, timeout=doctor.WAIT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if said.startswith(b"ripgrep"):
        yield doctor.ok(f"{path} is {said.splitlines()[0].decode(errors='replace')}.")
    else:
        yield doctor.fail(f"{path} does not run as ripgrep, so find fails.", "Install ripgrep again, or remove it.")


@doctor.check("patches")
def interrupted_patch() -> Iterator[doctor.Finding]:
    if journal.journal_file().exists():
        fix = f"`{program.NAME} runserver` settles it at its start. If this stays, logs/server.log says why."
        yield doctor.warn("A patch is being written, or was interrupted.", fix)
    elif waiting := journal.waiting_files():
        cause = f"A change was interrupted, and {journal.awaited_folder(waiting[0])} has been away since."
        fix = f"Put the folder back, and the server settles it. If it is gone for good, delete {waiting[0]}."
        yield doctor.warn(cause, fix)
    else:
        yield doctor.ok("No patch is half written.")


@doctor.check("checkpoints")
def checkpoints() -> Iterator[doctor.Finding]:
    gaps = snapshots.gaps()
    if too_large := [root for root, gap in gaps.items() if gap == snapshots.TOO_LARGE]:
        cause = f"What commands change cannot be undone in {', '.join(too_large)}: it is too large for checkpoints."
        yield doctor.warn(cause, "Approve single projects, or list its large folders in a .gitignore.")
    else:
        progress = " ".join(f"{root}: {gap}" for root, gap in gaps.items())
        yield doctor.ok(progress or "No root is too large for checkpoints.")


@doctor.check("old backups")
def old_backups() -> Iterator[doctor.Finding]:
    if backups := purge.unpurged_backups():
        names = ", ".join(map(str, backups))
        cause = f"These backups may hold secrets, which earlier versions copied from your roots: {names}."
        yield doctor.warn(cause, "Delete them once the upgrade works, and any that `backup` made before it.")
    else:
        yield doctor.ok("No backup of an upgrade holds secrets from your roots.")


@doctor.check("sandbox")
def confinement() -> Iterator[doctor.Finding]:
    settings = workbench_settings()
    asks = " So each line that no rule matches is put to you." * (settings.unlisted_commands == "sandbox")
    if not settings.allow_exec:
        yield doctor.ok("Commands are off.")
    elif levels.best() is SandboxLevel.NONE:
        fix = f"Allow only commands that you would run yourself. {levels.remedy()}"
        yield doctor.warn(f"Commands run with no sandbox: {landlock.absence()}.{asks}", fix)
    elif trouble := _try_it():
        yield doctor.fail(f"The sandbox does not work: {trouble}", "Give the rules that you trust --no-sandbox.")
    elif levels.best() is SandboxLevel.LANDLOCK:
        yield doctor.warn(levels.summary() + asks, levels.remedy())
    else:
        yield doctor.ok(levels.summary())


def _try_it() -> str:
    """Confine a real process, and have it write where it may not."""
    with tempfile.TemporaryDirectory() as folder:
        grants = [(os.path.realpath(path), launcher.READ) for path in policy.SYSTEM]
        orders = process.SpawnSpec(["/bin/sh", "-c", "echo started; echo > escaped"], folder, {}, False, grants, False)
        said = process.run(orders)[1].decode(errors="replace").strip()
        if os.listdir(folder):
            return "a confined process wrote outside it."
    return "" if said.startswith("started") else said


@doctor.check("rules")
def allowed_commands() -> Iterator[doctor.Finding]:
    every, settings = list(Rule.objects.all()), workbench_settings()
    unbounded = [rule.command for rule in every if rules.is_a_shell(rule) and not rule_warnings.is_confined(rule)]
    reading = [rule.command for rule in every if rule.read_protected and rule_warnings.is_confined(rule)]
    problems = {}
    if unbounded:
        detail = f"These rules amount to a shell with no sandbox: {', '.join(unbounded)}."
        problems[detail] = "Add words to narrow them, unless you trust every workbench client as yourself."
    if reading:
        problems[f"These rules can read protected files: {', '.join(reading)}."] = (
            f"To confine one, add it again with the terms that it needs, as in "
            f"`{program.NAME} rule add {program.quote(reading[0])}`."
        )
    if not settings.allow_exec:
        yield doctor.ok("Commands are off.")
    elif problems:
        yield doctor.warn(" ".join(problems), " ".join(problems.values()))
    elif every:
        yield doctor.ok(f"Allowed: {', '.join(rule.command for rule in every)}.")
    elif settings.unlisted_commands == "refuse":
        yield doctor.warn("Commands are on, but no rule allows one.", f'Run `{program.NAME} rule add "git status"`.')
    else:
        yield doctor.ok(f"There is no rule, and unlisted_commands is {settings.unlisted_commands}.")
