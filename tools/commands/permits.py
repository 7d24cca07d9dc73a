"""Deciding whether a command may run, and later whether it still may."""

import os
from dataclasses import dataclass

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import switches, write_policy
from tools.access.view import Confinement
from tools.commands import environment, launcher, rules
from tools.commands.child import SpawnSpec
from tools.commands.sandbox import landlock, policy


@dataclass(frozen=True)
class Permit:
    caller: Caller
    words: list[str]
    program: str
    workdir: str
    terms: rules.RuleSnapshot
    reach: policy.Reach
    grants: list[landlock.Grant] | None
    """What the sandbox grants, or None for no sandbox."""

    @property
    def sandboxed(self) -> bool:
        return self.grants is not None

    def orders(self, temporary: str, tag: str, *, tty: bool) -> SpawnSpec:
        variables = environment.build(self.workdir, temporary, tag, tty=tty, sandboxed=self.sandboxed)
        grants = None if self.grants is None else [*self.grants, (temporary, launcher.WRITE)]
        return SpawnSpec([self.program, *self.words[1:]], self.workdir, variables, tty, grants, self.terms.network)

    def still_holds(self) -> bool:
        """A sandbox cannot be narrowed once it is up, so a command that has more than it would get now must end."""
        try:
            switches.may_run(self.caller)
            confinement = Confinement(self.caller)
            write_policy.require_writable(confinement.locate(self.workdir), self.workdir)
            now, then = rules.matching(confinement, self.words, self.workdir), self.terms
        except BridgeError:
            return False
        return not now.sandbox or (
            then.sandbox
            and now.network >= then.network
            and {*now.read_folders, *now.write_folders} >= set(then.read_folders)
            and set(now.write_folders) >= set(then.write_folders)
            and policy.Reach.of(confinement).covers(self.reach)
        )


def issue(caller: Caller, line: str, workdir: str) -> Permit:
    confinement = Confinement(caller)
    words = rules.parse(confinement, line)
    given = workdir or confinement.default_root().real
    place = confinement.locate(given)
    write_policy.require_writable(place, given)
    if not os.path.isdir(place.real):
        raise BridgeError("not_found", f"workdir {clip(given, 300)} is not a folder.", "Give one that is.", status=404)
    terms = rules.matching(confinement, words, place.real)
    program = environment.find_program(words[0], place.real)
    environment.owners_path()  # Slow the first time, so not left for the event loop.
    grants = landlock.grants(policy.Policy.of(confinement, terms, program)) if landlock.confines(terms) else None
    return Permit(caller, words, program, place.real, terms, policy.Reach.of(confinement), grants)
