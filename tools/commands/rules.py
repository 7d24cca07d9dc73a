"""This module keeps the rules, and finds the one that allows a command."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
from tools.models import Root, Rule
from tools.shell import mentions, syntax

SHELL_WARNING = (
    "This rule amounts to a shell: it lets a client run any code it likes, and only the sandbox bounds that. "
    "Add more words to narrow it."
)


@dataclass(frozen=True)
class CachedRule:
    """This is a rule that is safe to use on any thread. The defaults are the rights of a line that no rule matches."""

    words: tuple[str, ...] = ()
    exact: bool = True
    root: str | None = None
    sandbox: bool = True
    network: bool = False
    read_folders: tuple[str, ...] = ()
    write_folders: tuple[str, ...] = ()
    read_protected: bool = False
    git_config: bool = False
    ask: bool = False
    timeout: int | None = None
    shell: bool = False
    is_whole_line: bool = False
    """Whether its one word is a line for the shell, and not the name of a program."""

    def allows(self, command: Sequence[str], workdir: str) -> bool:
        start = tuple(command if self.exact else command[: len(self.words)])
        return start == self.words and (self.root is None or is_inside(workdir, self.root))

    @property
    def text(self) -> str:
        """Its words as one would type them."""
        return self.words[0] if self.is_whole_line else syntax.join(self.words)

    @property
    def has_more_rights(self) -> bool:
        """Whether it may do anything that an unlisted line in the sandbox may not."""
        return not CachedRule().covers(self)

    def covers(self, other: "CachedRule") -> bool:
        """Tell whether this rule gives every right that the other does."""
        return not self.sandbox or (
            other.sandbox
            and self.network >= other.network
            and self.read_protected >= other.read_protected
            and self.git_config >= other.git_config
            and {*self.read_folders, *self.write_folders} >= set(other.read_folders)
            and set(self.write_folders) >= set(other.write_folders)
        )


def load() -> list[CachedRule]:
    """Read every rule from the database, as the current transaction sees it."""
    return [
        CachedRule(
            words=tuple(rule.words),
            exact=rule.exact or rule.shell,
            root=rule.root.resolved if rule.root else None,
            sandbox=rule.sandbox,
            network=rule.network,
            read_folders=tuple(map(os.path.expanduser, lines(rule.read_folders))),
            write_folders=tuple(map(os.path.expanduser, lines(rule.write_folders))),
            read_protected=rule.read_protected,
            git_config=rule.git_config,
            ask=rule.ask,
            timeout=rule.timeout,
            shell=rule.shell,
            is_whole_line=rule.is_whole_line,
        )
        for rule in Rule.objects.select_related("root")
    ]


current = config_cache.cached(load)


def best(rules: Iterable[CachedRule], words: Sequence[str], workdir: str) -> CachedRule | None:
    """Find the rule for a command: of several, the one that says most, and of equals, the strictest."""
    return max(
        (rule for rule in rules if rule.allows(words, workdir)),
        key=lambda r: (len(r.words), r.exact, len(r.root or ""), r.ask, r.sandbox, not r.network),
        default=None,
    )


def matching(line: str, workdir: str, *, as_a_shell_would: bool) -> CachedRule | None:
    """Find the rule for a line.

    Where the client has no shell, `*`, `~` and a quoted `$` are text. Where it has one, a line that holds them is not
    a plain command, and only a rule for that whole line matches it.
    """
    if words := syntax.plain_words(line):
        return best((rule for rule in current() if not rule.is_whole_line), words, workdir)
    whole = best((rule for rule in current() if rule.is_whole_line), [syntax.trimmed(line)], workdir)
    if whole or as_a_shell_would:
        return whole
    return best((rule for rule in current() if not rule.shell), syntax.split(line), workdir)


def asking_about(line: str, workdir: str, own: CachedRule) -> CachedRule | None:
    """Find a rule that says to ask about a command which this line may run, though the rule does not match the line.

    `own` has the line's terms. Where the owner wrote the command out in that rule too, they have decided about it.
    """
    for rule in current():
        may_get_there = rule.root is None or is_inside(workdir, rule.root) or os.path.basename(rule.root) in line
        if rule.ask and may_get_there and _may_run(line, rule) and not _may_run(own.text, rule):
            return rule
    return None


@lru_cache(maxsize=256)
def _may_run(line: str, rule: CachedRule) -> bool:
    commands = mentions.commands_in(rule.text) if rule.is_whole_line else [rule.words]
    return bool(commands) and all(mentions.may_run(line, words, exact=rule.exact) for words in commands)


def refusal(path_access: PathAccess, line: str, workdir: str) -> BridgeError:
    """Explain why a line that no rule matches does not run."""
    try:
        command = syntax.join(syntax.split(line))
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
    listed = [
        (rule.words[0] if rule.shell and len(rule.words) == 1 else syntax.join(rule.words))
        + ("" if rule.exact else " …")
        + (f" (in {rule.root})" if rule.root else "")
        for rule in for_client(path_access)
    ]
    return f"Allowed are: {clip(', '.join(listed), 4000)}." if listed else "No command is allowed yet."


def with_words(command: str) -> list[Rule]:
    """List the rules with these words, or for this whole shell line."""
    line = Rule(command=command, shell=True)
    wanted = [(line.words, line.is_whole_line)]
    with suppress(BridgeError):
        wanted.append((syntax.split(command), False))
    return [rule for rule in Rule.objects.all() if (rule.words, rule.is_whole_line) in wanted]


@transaction.atomic
def add(command: str, **terms: Any) -> Rule:
    """Add a rule, or give these terms to the one that has these words in that root. Other terms stay as they are."""
    root, is_whole_line = terms.get("root"), Rule(command=command, shell=bool(terms.get("shell"))).is_whole_line
    same = [
        rule
        for rule in with_words(command)
        if rule.root == root and (rule.is_whole_line == is_whole_line or rule.command == command.strip())
    ]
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
    if not (found := [rule for rule in with_words(command) if root in (None, rule.root)]):
        raise BridgeError(
            "rule_not_found",
            f"There is no rule {clip(command, 200)!r}.",
            f"`{program.NAME} rule list` shows them.",
            status=404,
        )
    for rule in found:
        rule.delete()


def is_a_shell(rule: Rule) -> bool:
    return syntax.amounts_to_a_shell(rule.words, exact=rule.exact)
