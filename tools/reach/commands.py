"""The commands that rules let a client run, and with which rights."""

from collections.abc import Iterator
from dataclasses import dataclass

from hermesbridge import reach
from hermesbridge.models import Client
from tools.access import roots
from tools.commands import rules
from tools.commands.rules import CachedRule
from tools.models import WorkbenchSettings
from tools.reach.folders import Folders, Level
from tools.shell import syntax

_ANY_FURTHER_WORD = "\0"


@dataclass(frozen=True)
class Commands:
    rules: list[CachedRule]
    workdirs: list[str]
    folders: Folders
    runs_unlisted: bool
    are_on: bool

    def beyond(self, earlier: "Commands | None") -> Iterator[str]:
        """Try each rule's words, old and new, in each root: removing a strict rule can let a looser one decide."""
        lines = {(rule.words, rule.is_whole_line): None for rule in (*self.rules, *(earlier.rules if earlier else ()))}
        edges = self.folders.edges | (earlier.folders.edges if earlier else set())
        workdirs = [edge for edge in sorted(edges) if self.folders.allows_commands(edge)]
        if earlier:
            yield from self._opened_to_commands(earlier.folders, workdirs)
        for start, is_whole_line in lines:
            for words in (start, (*start, _ANY_FURTHER_WORD)):
                for workdir in workdirs:
                    then = earlier._deciding(words, workdir, is_whole_line) if earlier else None
                    now = self._best(words, workdir, is_whole_line)
                    if now and then is None:
                        yield self._worded(now.words, now, now.root)
                    elif now and then and (then.ask > now.ask or not then.covers(now)):
                        yield self._worded(max(now.words, then.words, key=len), now, now.root or then.root)
                    elif then and not now and then.ask and self.runs_unlisted:
                        yield self._worded(then.words, CachedRule(exact=then.exact, shell=then.shell), then.root)

    def _opened_to_commands(self, earlier: Folders, workdirs: list[str]) -> Iterator[str]:
        """A folder that could not even be written before is news enough as a writable one."""
        when = "" if self.are_on else ", once commands are on"
        for workdir in workdirs:
            if earlier.level(workdir) is Level.WRITE and not earlier.allows_commands(workdir):
                yield f"can run commands in {workdir}{when}"

    def _best(self, words: tuple[str, ...], workdir: str, is_whole_line: bool) -> CachedRule | None:
        return rules.best((rule for rule in self.rules if rule.is_whole_line == is_whole_line), words, workdir)

    def _deciding(self, words: tuple[str, ...], workdir: str, is_whole_line: bool) -> CachedRule | None:
        # A rule for every root is no news in a new root, but a rule of that root's own is.
        rule = self._best(words, workdir, is_whole_line)
        could_run = self.folders.allows_commands(workdir) if rule and rule.root else bool(self.workdirs)
        return rule if could_run else None

    def _worded(self, words: tuple[str, ...], rule: CachedRule, folder: str | None) -> str:
        line = (words[0] if rule.shell and len(words) == 1 else syntax.join(words)) + ("" if rule.exact else " …")
        rights = {
            "the network": rule.network,
            "protected files": rule.read_protected,
            "git's configuration": rule.git_config,
            f"{', '.join(rule.read_folders)} to read": rule.read_folders,
            f"{', '.join(rule.write_folders)} to write": rule.write_folders,
        }
        more = ", ".join(right for right, is_held in rights.items() if is_held)
        parts = {
            f"can {'ask you to run' if rule.ask else 'run'} `{line}`": True,
            f" in {folder}": folder,
            " with no sandbox": not rule.sandbox,
            f", with {more}": rule.sandbox and more,
            ", once commands are on": not self.are_on,
        }
        return "".join(part for part, is_said in parts.items() if is_said)


@reach.client_parts.add
def commands(client: Client) -> Commands | None:
    if not roots.are_used_by(client):
        return None
    folders, settings = Folders.of(client), reach.once(WorkbenchSettings.load)
    return Commands(
        reach.once(rules.load),
        [edge for edge in folders.edges if folders.allows_commands(edge)],
        folders,
        settings.unlisted_commands == "sandbox",
        settings.allow_exec and folders.writing_is_on,
    )
