import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from hermesbridge.checks import doctor
from hermesbridge.lib import program
from tools.changes import journal
from tools.commands import child, launcher, rules
from tools.commands.sandbox import landlock, policy
from tools.models import Rule, workbench_settings


@doctor.check("sandbox")
def confinement() -> Iterator[doctor.Finding]:
    if not workbench_settings().allow_exec:
        yield doctor.ok("Commands are off.")
    elif cause := landlock.absence():
        fix = "Allow only commands that you would run yourself."
        if sys.platform == "linux":
            fix += " Linux 5.13 and later have Landlock, if it is in the kernel's lsm= list and no container blocks it."
        yield doctor.warn(f"Commands run with no sandbox: {cause}.", fix)
    elif trouble := _try_it():
        yield doctor.fail(f"The sandbox does not work: {trouble}", "Give the rules that you trust --no-sandbox.")
    elif gaps := landlock.gaps():
        yield doctor.warn(f"The sandbox works, but does not stop {', '.join(gaps)}.", "A newer kernel stops more.")
    else:
        yield doctor.ok(f"Landlock version {launcher.landlock_version()} confines commands.")


def _try_it() -> str:
    """Confine a real process, and have it write where it may not."""
    with tempfile.TemporaryDirectory() as folder:
        grants = [(os.path.realpath(path), launcher.READ) for path in policy.SYSTEM]
        orders = child.SpawnSpec(["/bin/sh", "-c", "echo started; echo > escaped"], folder, {}, False, grants, False)
        with child.spawn(orders, subprocess.DEVNULL, subprocess.PIPE) as process:
            said = process.communicate()[0].decode(errors="replace").strip()
        if os.listdir(folder):
            return "a confined process wrote outside it."
    return "" if said.startswith("started") else said


@doctor.check("rules")
def allowed_commands() -> Iterator[doctor.Finding]:
    every = list(Rule.objects.all())
    unbounded = [rule.command for rule in every if rules.is_a_shell(rule) and not landlock.confines(rule)]
    if not workbench_settings().allow_exec:
        yield doctor.ok("Commands are off.")
    elif not every:
        yield doctor.warn("Commands are on, but no rule allows one.", f'Run `{program.NAME} rule add "git status"`.')
    elif unbounded:
        detail = f"These rules amount to a shell with no sandbox: {', '.join(unbounded)}."
        yield doctor.warn(detail, "Add words to narrow them, unless you trust every workbench client as yourself.")
    else:
        yield doctor.ok(f"Allowed: {', '.join(rule.command for rule in every)}.")


@doctor.check("patches")
def interrupted_patch() -> Iterator[doctor.Finding]:
    if journal.journal_file().exists():
        fix = f"`{program.NAME} runserver` settles it at its start. If this stays, logs/server.log says why."
        yield doctor.warn("A patch is being written, or was interrupted.", fix)
    else:
        yield doctor.ok("No patch is half written.")
