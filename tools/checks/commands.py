"""`doctor` tries the sandbox, and looks over the rules."""

import os
import tempfile
from collections.abc import Iterator

from hermesbridge.checks import doctor
from hermesbridge.lib import program
from tools.commands import process, rule_warnings, rules
from tools.models import Rule, workbench_settings
from tools.sandbox import landlock, launcher, levels, policy
from tools.sandbox.levels import SandboxLevel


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
