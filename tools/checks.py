"""Checks of the workbench: its roots, its switches, ripgrep, the sandbox, the rules, and undo."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hermesbridge import doctor, safe_which
from hermesbridge.fields import lines
from hermesbridge.lib import program
from hermesbridge.storage import data_folder
from tools.access.paths import AccessTable, PathAccess
from tools.access.roots import advice_on_defaults
from tools.changes import journal, purge, snapshots, store
from tools.changes.checkpoints import writable_roots
from tools.commands import rules
from tools.models import Change, Root, RootAccess, Rule, WorkbenchSettings, workbench_settings
from tools.models.changes import DATA_LOST
from tools.sandbox import landlock, launcher, levels, policy, spawn
from tools.sandbox.levels import SandboxLevel


@doctor.check("roots")
def roots() -> Iterator[doctor.Finding]:
    enabled = list(Root.objects.filter(enabled=True))
    if not enabled:
        yield doctor.warn("No folder is approved, so clients can read nothing.", f"Run `{program.NAME} root add PATH`.")
    elif not any(doctor.remarks_on(root) for root in enabled):
        yield doctor.ok(f"Approved: {', '.join(root.path for root in enabled)}.")


@doctor.check("roots", Root, "path", "enabled", "read_only")
def each_root(root: Root) -> Iterator[doctor.Finding]:
    if not root.enabled:
        return
    remove = f"`{program.NAME} root remove {program.quote(root.path)}`"
    real = os.path.realpath(root.path)
    if not os.path.isdir(root.path):
        yield doctor.fail(f"The folder {root.path} is missing.", f"Put it back, or run {remove}.")
    elif real != root.resolved:
        yield doctor.fail(
            f"{root.path} leads to {real} now, which was never approved, so that stays shut.",
            f"If that is right, run `{program.NAME} root add {program.quote(root.path)}`.",
        )
    elif not os.access(real, os.R_OK | os.X_OK):
        yield doctor.fail(f"{root.path} cannot be read.", f"Change its permissions, or run {remove}.")
    elif PathAccess(None, AccessTable.load()).hides(real, is_folder=True):
        yield doctor.warn(
            f"{root.path} is shut to clients: it matches protected_patterns, or belongs to the bridge or to Hermes.",
            f"Change the patterns, or run {remove}.",
        )
    elif not root.read_only and Path.home().resolve().is_relative_to(real):
        yield doctor.warn(
            f"{root.path} holds your whole home folder, so a patch could change what your shell runs.",
            f"Approve single projects, and run {remove}.",
        )


@doctor.check("default_root", RootAccess, "default_root", "all_roots")
def default_root(_access: RootAccess) -> Iterator[doctor.Finding]:
    if advice := advice_on_defaults():
        yield doctor.note(advice)


SWITCHES = [
    doctor.behind_the_kill_switch(WorkbenchSettings, key) for key in ("allow_patch", "allow_exec", "allow_save")
]


@doctor.check("allow_exec", WorkbenchSettings, "allow_exec")
def commands_have_a_root(settings: WorkbenchSettings) -> Iterator[doctor.Finding]:
    writable = Root.objects.filter(enabled=True, read_only=False)
    if settings.allow_exec and writable.exists() and not writable.filter(no_commands=False).exists():
        yield doctor.warn(
            "Every writable root is closed to commands.", f"`{program.NAME} root add PATH` opens one to them."
        )


@doctor.check("unlisted_commands", WorkbenchSettings, "unlisted_commands")
def unlisted_commands(settings: WorkbenchSettings) -> Iterator[doctor.Finding]:
    if settings.unlisted_commands != "refuse" and not settings.allow_exec:
        yield doctor.note("unlisted_commands does nothing while allow_exec is off.")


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
    said = []
    accepted = sorted(Root.objects.filter(partial_undo=True).values_list("resolved", flat=True))
    for root, snapshot in snapshots.of_roots().items():
        if snapshot.progress:
            said.append(f"{root}: {snapshot.progress}")
        elif snapshot.gaps:
            said.append(f"The snapshot of {root} lacks: {snapshot.gaps}.")
            if root not in accepted:
                said.append("You are asked before work with no witness runs there.")
    if accepted:
        said.append(f"Work with no witness runs though undo cannot keep everything in: {', '.join(accepted)}.")
        said.append(f"`{program.NAME} root partial-undo PATH off` has you asked again.")
    yield doctor.note(" ".join(said)) if said else doctor.ok("No snapshot of a root has gaps.")


@doctor.check("undo store")
def undo_store() -> Iterator[doctor.Finding]:
    file, aside = store.file_in(data_folder.path()), store.set_aside_in(data_folder.path())
    lost = Change.objects.filter(note__startswith=DATA_LOST).count()
    if not file.exists() and Change.objects.filter(kept_bytes__gt=0).exists():
        cause = f"{file} is missing, so the changes so far cannot be undone."
        yield doctor.warn(cause, "Stop the server and put it back, or else it starts afresh.")
    elif file.exists() and (damage := store.damage_in(data_folder.path(), doctor.WAIT_SECONDS)):
        fix = "Delete it, and it starts afresh. Only the changes so far can then no longer be undone."
        yield doctor.fail(f"{file} is damaged: {damage}.", fix)
    elif aside.exists():
        cause = f"{file} was damaged and has started afresh, so earlier changes cannot be undone."
        yield doctor.warn(cause, f"Check the disk, and delete {aside}.")
    elif lost:
        yield doctor.note(f"{file} has started afresh, so {lost:,} earlier changes cannot be undone.")
    else:
        yield doctor.ok("The undo store is sound.")


@doctor.check("old backups")
def old_backups() -> Iterator[doctor.Finding]:
    if backups := purge.unpurged_backups():
        names = ", ".join(map(str, backups))
        cause = f"These backups may hold secrets, which earlier versions copied from your roots: {names}."
        yield doctor.warn(cause, "Delete them once the upgrade works, and any that `backup` made before it.")
    else:
        yield doctor.ok("No backup of an upgrade holds secrets from your roots.")


@doctor.check("sandbox")
def sandbox() -> Iterator[doctor.Finding]:
    settings = workbench_settings()
    asks = ""
    if settings.unlisted_commands == "sandbox":
        asks = " So each line that no rule matches is put to you."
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


@doctor.check("witness")
def witness() -> Iterator[doctor.Finding]:
    settings, scanned = workbench_settings(), "Undo cannot tell a command's writes from yours"
    if not settings.allow_exec:
        yield doctor.ok("Commands are off.")
    elif why := levels.why_no_witness():
        yield doctor.note(f"{scanned}, since they cannot be witnessed: {why}.")
    elif not settings.witness_commands:
        yield doctor.note(f"{scanned}, since witness_commands is off.")
    else:
        yield doctor.ok("A trial write was witnessed, so undo can tell a command's writes from yours.")


def _try_it() -> str:
    """Confine a real process, and have it write where it may not."""
    with tempfile.TemporaryDirectory() as folder:
        grants = [(os.path.realpath(path), launcher.READ) for path in policy.SYSTEM]
        orders = spawn.SpawnSpec(["/bin/sh", "-c", "echo started; echo > escaped"], folder, {}, False, grants, False)
        said = spawn.run(orders)[1].decode(errors="replace").strip()
        if os.listdir(folder):
            return "a confined process wrote outside it."
    return "" if said.startswith("started") else said


@doctor.check("rules")
def allowed_commands() -> Iterator[doctor.Finding]:
    every, settings = list(Rule.objects.all()), workbench_settings()
    if not settings.allow_exec:
        yield doctor.ok("Commands are off.")
    elif every:
        yield doctor.ok(f"Allowed: {', '.join(rule.command for rule in every)}.")
    elif settings.unlisted_commands == "refuse":
        yield doctor.warn("Commands are on, but no rule allows one.", f'Run `{program.NAME} rule add "git status"`.')
    else:
        yield doctor.ok(f"There is no rule, and unlisted_commands is {settings.unlisted_commands}.")


@doctor.check("rules", Rule, "command", "sandbox", "read_protected", "git_config", "write_folders")
def each_rule(rule: Rule) -> Iterator[doctor.Finding]:
    """Say where a rule allows more than it seems to. While commands are off, that is no cause for a warning."""
    for finding in _risks_of(rule):
        if workbench_settings().allow_exec:
            yield finding
        else:
            yield doctor.note(f"{finding.detail} {finding.fix}".strip(), name=finding.name)


def _risks_of(rule: Rule) -> Iterator[doctor.Finding]:
    name = rule.command
    if not levels.confines(rule):
        no_sandbox = "There is no sandbox for it: it can read and change all that you can."
        if rules.is_a_shell(rule):
            fix = "Add words to narrow it, unless you trust every workbench client as yourself."
            yield doctor.warn(f"This rule amounts to a shell. {no_sandbox}", fix, name=name)
        else:
            yield doctor.note(no_sandbox, name=name)
        return
    said = []
    if rules.is_a_shell(rule):
        said.append(rules.SHELL_WARNING)
    if rule.read_protected:
        said.append("It can read and change protected files, such as .env.")
    elif levels.best() is SandboxLevel.LANDLOCK:
        said.append(f"It can read protected files, since only Landlock confines it. {levels.remedy()}")
    if rule.git_config:
        said.append("It can change git's configuration and hooks, and your own git runs those with no sandbox.")
    if note := rules.note_on_undo(lines(rule.write_folders), writable_roots()):
        said.append(f"{note} If that holds more than a cache, approve it as a root instead.")
    if rule.read_protected:
        again = f"`{program.NAME} rule add {program.quote(rule.command)}`"
        yield doctor.warn(" ".join(said), f"If it does not need them, add it again, as in {again}.", name=name)
    elif said:
        yield doctor.note(" ".join(said), name=name)
