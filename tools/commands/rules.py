"""The rules: keeping them, and finding the one that allows a command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.storage import config_cache
from tools.access.view import Confinement
from tools.commands import cmdline
from tools.fs.paths import is_inside
from tools.models import Rule

SHELL_WARNING = (
    "This rule amounts to a shell: it lets a client run any code it likes, and only the sandbox bounds that. "
    "Add more words to narrow it."
)


@dataclass(frozen=True)
class RuleSnapshot:
    """A rule, safe to use on any thread."""

    words: tuple[str, ...]
    exact: bool
    root: str | None
    sandbox: bool
    network: bool
    read_folders: tuple[str, ...]
    write_folders: tuple[str, ...]

    def allows(self, command: Sequence[str], workdir: str) -> bool:
        start = tuple(command if self.exact else command[: len(self.words)])
        return start == self.words and (self.root is None or is_inside(workdir, self.root))


@config_cache.cached
def _all() -> list[RuleSnapshot]:
    return [
        RuleSnapshot(
            tuple(cmdline.split(rule.command)),
            rule.exact,
            rule.root.resolved if rule.root else None,
            rule.sandbox,
            rule.network,
            tuple(map(os.path.expanduser, lines(rule.read_folders))),
            tuple(map(os.path.expanduser, lines(rule.write_folders))),
        )
        for rule in Rule.objects.select_related("root")
    ]


def programs() -> set[str]:
    return {terms.words[0] for terms in _all()}


def parse(confinement: Confinement, line: str) -> list[str]:
    try:
        return cmdline.split(line)
    except BridgeError as error:
        raise BridgeError(error.code, f"{error.message} {_allowed(confinement)}") from None


def matching(confinement: Confinement, command: Sequence[str], workdir: str) -> RuleSnapshot:
    """Find the rule for a command: of several, the one that says most, and of equals, the strictest."""
    if found := [terms for terms in _all() if terms.allows(command, workdir)]:
        return max(found, key=lambda t: (len(t.words), t.exact, len(t.root or ""), t.sandbox, not t.network))
    raise BridgeError(
        "command_not_allowed",
        f"No rule allows {clip(cmdline.join(command), 200)} in {workdir}. {_allowed(confinement)} "
        f'The owner can add one with `{program.NAME} rule add "COMMAND"`.',
        status=403,
    )


def _allowed(confinement: Confinement) -> str:
    listed = [
        cmdline.join(terms.words) + ("" if terms.exact else " …") + (f" (in {terms.root})" if terms.root else "")
        for terms in _all()
        if terms.root is None
        or any(is_inside(terms.root, root.real) or is_inside(root.real, terms.root) for root in confinement.roots)
    ]
    return f"Allowed are: {clip(', '.join(listed), 4000)}." if listed else "No command is allowed yet."


def with_words(command: str) -> list[Rule]:
    wanted = cmdline.split(command)
    return [rule for rule in Rule.objects.all() if cmdline.split(rule.command) == wanted]


@transaction.atomic
def add(command: str, *, exact: bool = False, network: bool = False, sandbox: bool = True) -> Rule:
    """Add a rule for every root, or give the one with these words these terms."""
    rule = next((rule for rule in with_words(command) if rule.root_id is None), Rule(command=command.strip()))
    rule.exact, rule.network, rule.sandbox = exact, network, sandbox
    config.validate(rule)
    rule.save()
    return rule


@transaction.atomic
def remove(command: str) -> None:
    if not (found := with_words(command)):
        raise BridgeError(
            "rule_not_found",
            f"There is no rule {clip(command, 200)!r}.",
            f"`{program.NAME} rule list` shows them.",
            status=404,
        )
    for rule in found:
        rule.delete()


def is_a_shell(rule: Rule) -> bool:
    return cmdline.amounts_to_a_shell(cmdline.split(rule.command), exact=rule.exact)
