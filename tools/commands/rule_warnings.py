"""Some rules allow more than they seem to. The admin, the command line and `doctor` all say so in these words."""

from tools.commands import rules
from tools.models import Rule
from tools.sandbox import landlock, levels
from tools.sandbox.levels import SandboxLevel


def is_confined(rule: Rule) -> bool:
    return rule.sandbox and not landlock.absence()


def about(rule: Rule) -> list[str]:
    warnings = [rules.SHELL_WARNING] if rules.is_a_shell(rule) else []
    if not is_confined(rule):
        return [*warnings, "There is no sandbox for it: it can read and change all that you can."]
    if rule.read_protected:
        warnings.append("It can read and change protected files, such as .env.")
    elif levels.best() is SandboxLevel.LANDLOCK:
        warnings.append(f"It can read protected files, since only Landlock confines it. {levels.remedy()}")
    if rule.git_config:
        warnings.append("It can change git's configuration and hooks, and your own git runs those with no sandbox.")
    return warnings
