"""The rules: which one allows a line, and adding and removing them."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.db import transaction

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program, redaction
from hermesbridge.lib.text import clip
from hermesbridge.storage import config_cache
from tools.access.paths import PathAccess
from tools.fs.paths import is_inside
from tools.models import RemoteRule, Root, Rule
from tools.sandbox.policy import Rights, inside_any
from tools.shell import harmless_endings, mentions, syntax
from tools.shell.syntax import ShellLine

SHELL_WARNING = (
    "This rule amounts to a shell: it lets a client run any code it likes, and only the sandbox bounds that. "
    "Add more words to narrow it."
)


@dataclass(frozen=True)
class CachedRule:
    """A rule that is safe to use on any thread."""

    line: ShellLine
    rights: Rights
    exact: bool = True
    script: str = ""
    """For a rule that is a whole shell line, that line as the owner wrote it."""
    root: str | None = None
    ask: bool = False
    timeout: int | None = None

    def allows(self, line: ShellLine, workdir: str) -> bool:
        if self.root and not is_inside(workdir, self.root):
            return False
        return self.allows_anywhere(line)

    def allows_anywhere(self, line: ShellLine) -> bool:
        if self.exact:
            return line == self.line
        return bool(self.line.words) and line.words[: len(self.line.words)] == self.line.words


UNLISTED = CachedRule(ShellLine(""), Rights())
"""What a line runs under if no rule matches it."""


def load() -> list[CachedRule]:
    """Read every rule from the database, as the current transaction sees it."""
    return [
        CachedRule(
            line=rule.line,
            exact=rule.exact or rule.shell,
            script=rule.command if rule.shell else "",
            root=rule.root.resolved if rule.root else None,
            rights=Rights(
                sandbox=rule.sandbox,
                network=rule.network,
                read_folders=tuple(map(os.path.expanduser, lines(rule.read_folders))),
                write_folders=tuple(map(os.path.expanduser, lines(rule.write_folders))),
                read_protected=rule.read_protected,
                git_config=rule.git_config,
            ),
            ask=rule.ask,
            timeout=rule.timeout,
        )
        for rule in Rule.objects.select_related("root")
    ]


current = config_cache.cached(load)


def note_on_undo(write_folders: Iterable[str], roots: Collection[str]) -> str:
    """Name those of a rule's further folders that lie in none of these roots, if there are any."""
    outside = [each for each in write_folders if not inside_any(os.path.realpath(os.path.expanduser(each)), roots)]
    return f"Undo does not cover what it changes in {clip(', '.join(outside), 500)}." if outside else ""


def matching(line: str, workdir: str) -> CachedRule | None:
    """Find the rule for a line, or else for the line without a harmless ending."""
    rules = current()
    if not rules:
        return None
    return best(rules, _read(line), workdir) or best(rules, _read(harmless_endings.split(line).command), workdir)


_read = lru_cache(maxsize=64)(ShellLine.read)
"""A running command's line is matched several times a second."""


def best(rules: Iterable[CachedRule], line: ShellLine, workdir: str) -> CachedRule | None:
    """Find the rule for a line: of several, the one that says most, and of equals, the strictest."""
    return max((rule for rule in rules if rule.allows(line, workdir)), key=_precedence, default=None)


def _precedence(rule: CachedRule) -> tuple[int, ...]:
    says = len(rule.line.words), rule.exact, len(rule.root or "")
    return *says, rule.ask, rule.rights.sandbox, not rule.rights.network


def asking_about(line: str, workdir: str, own: CachedRule) -> CachedRule | None:
    """Find a rule that says to ask about a command which this line may run, though the rule does not match the line.

    `own` is the line's rule. Where the owner wrote the command out in that rule too, they have decided about it.
    """
    for rule in current():
        may_get_there = rule.root is None or is_inside(workdir, rule.root) or os.path.basename(rule.root) in line
        if not rule.ask or not may_get_there:
            continue
        if _may_run(line, rule) and not _may_run(own.line.text, rule):
            return rule
    return None


@lru_cache(maxsize=256)
def _may_run(line: str, rule: CachedRule) -> bool:
    commands = (rule.line.words,) if rule.line.words else mentions.commands_in(rule.line.text)
    return bool(commands) and all(mentions.may_run(line, words, exact=rule.exact) for words in commands)


def refusal(path_access: PathAccess, line: str, workdir: str) -> BridgeError:
    """Explain why a line that no rule matches does not run."""
    try:
        command = syntax.join(syntax.plain_words(line))
    except BridgeError as error:
        return BridgeError(error.code, error.cause, f"{error.remedy} {allowed(path_access)}")
    return BridgeError(
        "command_not_allowed",
        f"No rule allows {clip(redaction.secrets_in(command), 200)} in {workdir}.",
        f'{allowed(path_access)} The owner can add one with `{program.NAME} rule add "COMMAND"`.',
        status=403,
    )


def for_client(path_access: PathAccess) -> list[CachedRule]:
    """List the rules that can apply in a client's roots."""
    return [
        rule
        for rule in current()
        if rule.root is None
        or any(is_inside(rule.root, root.real) or is_inside(root.real, rule.root) for root in path_access.roots)
    ]


def allowed(path_access: PathAccess) -> str:
    """Say in a sentence which commands the rules allow a client."""
    listed = []
    for rule in for_client(path_access):
        said = rule.line.text
        if not rule.exact:
            said += " …"
        if rule.root:
            said += f" (in {rule.root})"
        listed.append(said)
    return f"Allowed are: {clip(', '.join(listed), 4000)}." if listed else "No command is allowed yet."


def with_words(command: str) -> list[Rule]:
    """List the rules with these words, or for this whole shell line."""
    line = ShellLine.read(command)
    return [rule for rule in Rule.objects.all() if rule.line == line]


@transaction.atomic
def add(command: str, **terms: Any) -> Rule:
    """Add a rule, or give these terms to the one that has these words in that root. Other terms stay as they are."""
    same = [rule for rule in with_words(command.strip()) if rule.root == terms.get("root")]
    same.sort(key=lambda rule: rule.exact != bool(terms.get("exact") or terms.get("shell")))
    rule = same[0] if same else Rule(command=command.strip())
    for name, value in terms.items():
        setattr(rule, name, value)
    config.validate(rule)
    rule.save()
    return rule


@transaction.atomic
def remember(rule: Rule) -> Rule:
    """Store an unsaved rule, in place of the one that matches the very same commands if there is one."""
    if twin := rule.twin():
        twin.delete()
    config.validate(rule)
    rule.save()
    return rule


@transaction.atomic
def remove(command: str, root: Root | None = None) -> None:
    """Remove every rule with these words, or only those that are tied to one root."""
    remotes = [rule for rule in RemoteRule.objects.all() if str(rule) == command.strip()]
    every: list[Rule | RemoteRule] = [*with_words(command), *remotes]
    found = [rule for rule in every if root in (None, rule.root)]
    if not found:
        raise BridgeError(
            "rule_not_found",
            f"There is no rule {clip(command, 200)!r}.",
            f"`{program.NAME} rule list` shows them.",
            status=404,
        )
    for rule in found:
        rule.delete()


def is_a_shell(rule: Rule) -> bool:
    return syntax.amounts_to_a_shell(rule.line.words, exact=rule.exact)
