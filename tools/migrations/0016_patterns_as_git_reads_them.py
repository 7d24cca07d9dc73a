"""Rewrite the two protected patterns that meant more than they do in a .gitignore, so that they protect as much."""

from typing import Any

from django.db import migrations


def rewritten(line: str) -> str:
    pattern = line.strip()
    if pattern == "/":
        return line.replace("/", "*")
    if pattern.endswith("/**/"):
        return line.replace(pattern, pattern.removesuffix("/"))
    return line


def rewrite_patterns(apps: Any, _editor: Any) -> None:
    settings = apps.get_model("tools", "WorkbenchSettings").objects
    for pk, text in list(settings.values_list("pk", "protected_patterns")):
        settings.filter(pk=pk).update(protected_patterns="".join(map(rewritten, text.splitlines(keepends=True))))


class Migration(migrations.Migration):
    dependencies = [("tools", "0015_no_early_undo_files")]
    operations = [migrations.RunPython(rewrite_patterns, migrations.RunPython.noop)]
