"""A rule's words were read with no shell, so `*`, `~` and the like were text. Quote those, to keep the same words."""

import os
import re

from django.apps.registry import Apps
from django.db import migrations

from tools.shell import syntax

_SINGLE = r"'(?P<single>[^']*)'"
_REST = r"(?P<space>[ \t]+)|(?P<plain>.)"
_POSIX = re.compile(rf'{_SINGLE}|"(?P<double>(?:[^"\\]|\\.)*)"|(?P<joint>\\\r?\n)|\\(?P<escaped>.)|{_REST}', re.DOTALL)


def words_as_they_were(command: str) -> tuple[str, ...]:
    words: list[str] = []
    in_word = False
    for token in _POSIX.finditer(command.strip()):
        kind = str(token.lastgroup)
        text = token[kind]
        if kind == "double":
            text = re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)
        if kind == "space":
            in_word = False
        elif kind != "joint":
            if not in_word:
                words.append("")
            words[-1] += text
            in_word = True
    return tuple(words)


def quote_rules(apps: Apps, _editor: object) -> None:
    if os.name == "nt":  # Nothing is expanded there, so the words are read as they were.
        return
    rules = apps.get_model("tools", "Rule").objects
    for pk, command in rules.filter(shell=False).values_list("pk", "command"):
        words = words_as_they_were(command)
        if syntax.ShellLine.read(command).words != words:
            rules.filter(pk=pk).update(command=syntax.join(words))


class Migration(migrations.Migration):
    dependencies = [("tools", "0016_patterns_as_git_reads_them")]
    operations = [migrations.RunPython(quote_rules, migrations.RunPython.noop)]
