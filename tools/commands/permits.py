"""A permit says whether a command may run and with what rights, and later whether it still may."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import processes, redaction
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder
from tools.access import paths, switches
from tools.access.paths import CheckedPath, PathAccess
from tools.changes import checkpoints
from tools.commands import rules
from tools.commands.rules import CachedRule
from tools.fs.paths import is_inside
from tools.models import Rule, workbench_settings
from tools.sandbox import git_view, levels, mounts, policy
from tools.sandbox.caps import Caps
from tools.sandbox.levels import SandboxLevel
from tools.sandbox.policy import Rights
from tools.sandbox.spawn import SpawnSpec
from tools.shell import environment, harmless_endings, syntax
from tools.shell.syntax import ShellLine

USUAL = Rights()
READ_ONLY = ":ro"
"""A call asks only to read a folder whose name has this after it."""


@dataclass(frozen=True)
class Permit:
    """A command with the rights that it would run with. One with a `why_ask` starts only once it is `approved`."""

    caller: Caller
    line: str
    workdir: str
    project: str
    root_id: int
    words: tuple[str, ...]
    """What is started: the shell with the line, or the line's own program. The first is a full path."""
    in_shell: bool
    path: tuple[str, ...]
    """The folders of its PATH."""
    rule: CachedRule
    """Its rule or `UNLISTED`, with the rights added that the call asks for."""
    level: SandboxLevel
    folders: policy.OpenFolders
    asked: Rights
    timeout: int | None
    """The time limit that the call asks for."""
    why_ask: str
    """Why the owner must be asked first, as a sentence. It is empty for a command that may start at once."""
    is_approved: bool = field(default=False, compare=False)

    @property
    def rights(self) -> Rights:
        return self.rule.rights

    @property
    def is_listed(self) -> bool:
        return bool(self.rule.line.text)

    @property
    def sandboxed(self) -> bool:
        return self.level is not SandboxLevel.NONE

    @property
    def line_in_brief(self) -> str:
        """Give its first line without secrets, for a question that it raises as it runs."""
        return clip(encodable(redaction.command_line(self.line)).strip().partition("\n")[0], 200)

    @property
    def note_on_undo(self) -> str:
        return rules.note_on_undo(self.rights.write_folders, self.folders.writable) if self.sandboxed else ""

    def git_folders(self) -> dict[str, str]:
        """Give the git folders that it can change though they lie in no root, each with the root that it serves."""
        if self.level is SandboxLevel.LANDLOCK:
            return {}
        path_access, found = PathAccess(self.caller), {}
        for root in sorted(self.folders.writable):
            checkout = git_view.outer_checkout(root, path_access)
            if checkout and not any(is_inside(checkout.common, each.real) for each in path_access.every_root):
                found[checkout.common] = root
        return found

    def belongs_to(self, caller: Caller) -> bool:
        """Tell whether a caller began this. A client and each of its tasks have sessions of their own."""
        return (self.caller.id, self.caller.task_id) == (caller.id, caller.task_id)

    def orders(self, temporary: str, tag: str, *, tty: bool) -> SpawnSpec:
        """Give the orders that would run it with no sandbox."""
        variables = environment.build(self.workdir, temporary, self.path, tty=tty, sandboxed=self.sandboxed)
        variables[processes.TAG_VARIABLE] = tag
        if self.path[:1] != environment.owners_path()[:1] and self.in_shell:
            variables.pop("VIRTUAL_ENV", None)  # It would send installers past the project's own.
        settings, folders = workbench_settings(), (self.workdir, str(data_folder.path()), temporary)
        caps = Caps.of(settings.command_memory_megabytes, settings.command_processes, folders)
        orders = SpawnSpec(list(self.words), self.workdir, variables, tty, None, self.rights.network, caps=caps)
        return replace(orders, has_no_input=not tty and environment.would_search_its_input(self.words[0]))

    def approved(self) -> "Permit":
        """Give the same permit with the owner's yes on it."""
        return replace(self, is_approved=True)

    def seconds(self) -> int:
        """Give its time limit under the settings as they are now."""
        settings = workbench_settings()
        usual = self.rule.timeout or settings.exec_timeout
        return min(self.timeout, max(usual, settings.max_exec_timeout)) if self.timeout else usual

    def rights_in_words(self) -> list[str]:
        """Say in short sentences what the command could do, for an owner who is asked about it."""
        rights, full = self.rights, self.level is SandboxLevel.FULL
        limit = f"It is ended after {self.seconds():,} seconds."
        if not self.sandboxed:
            return ["It runs with no sandbox: it can read and change all that you can, and use the network.", limit]
        said = [f"It can change {', '.join([*sorted(self.folders.writable), *rights.write_folders])}."]
        if self.note_on_undo:
            said.append(self.note_on_undo)
        if readable := [*sorted(self.folders.readable - self.folders.writable), *rights.read_folders]:
            said.append(f"It can read {', '.join(readable)}.")
        if rights.network:
            said.append("It can use the whole network, this machine's services included.")
        elif full and workbench_settings().unlisted_hosts == "ask":
            said.append("It can reach only sandbox_hosts, and what else you say yes to.")
        elif full and lines(workbench_settings().sandbox_hosts):
            said.append("It can reach only sandbox_hosts.")
        else:
            said.append("It has no network.")
        further = [*rights.read_folders, *rights.write_folders]
        if rights.read_protected or not full:
            said.append("It can read and change protected files, such as .env.")
        elif further:
            said.append("Protected files are hidden from it in the roots, but in no further folder.")
        else:
            said.append("Protected files are hidden from it.")
        if further:
            said.append("It may be able to use any service that has a socket in a further folder.")
        if rights.write_folders:
            said.append("It can leave files there that your programs run.")
        if rights.git_config:
            said.append("It can change git's configuration and hooks.")
        return [*said, limit]

    def exact_rule(self) -> Rule | None:
        """Give an unsaved rule for this line in this root, less a harmless ending, with these rights.

        A line that is too long for a rule, or has a secret that the rule would keep, gives None.
        """
        rights = self.rights
        rule = Rule(
            command=syntax.trimmed(harmless_endings.split(self.line).command),
            exact=True,
            shell=self.in_shell,
            root_id=self.root_id,
            timeout=self.rule.timeout,
            sandbox=rights.sandbox,
            network=rights.network,
            read_protected=rights.read_protected,
            git_config=rights.git_config,
            read_folders="\n".join(filter(os.path.exists, rights.read_folders)),
            write_folders="\n".join(filter(os.path.exists, rights.write_folders)),
        )
        if len(rule.command) > 1000 or redaction.secrets_in(rule.command) != rule.command:
            return None
        return rule

    def still_holds(self) -> bool:
        """Tell whether a running command may go on.

        A sandbox cannot be narrowed once it is up, so a command that has more than it would get now must end.
        """
        try:
            switches.may_run(self.caller)
            path_access = PathAccess(self.caller)
            _require_open_to_commands(path_access.locate(self.workdir), self.workdir)
            matched = rules.matching(self.line, self.workdir)
            now, why_ask = _decide(path_access, matched, self.line, self.workdir, self.asked)
        except BridgeError:
            return False
        if why_ask and not self.is_approved:
            return False
        if not now.rights.sandbox:
            return True
        return now.rights.covers(self.rights) and policy.OpenFolders.of(path_access).covers(self.folders)


def issue(caller: Caller, line: str, workdir: str, *, asked: Rights = USUAL, timeout: int | None = None) -> Permit:
    """Decide on a line, or raise why it cannot run. It may block for seconds the first time."""
    path_access = PathAccess(caller)
    given = workdir or path_access.default_folder()
    place = path_access.locate(given)
    _require_open_to_commands(place, given)
    if not os.path.isdir(place.real):
        raise BridgeError("not_found", f"workdir {clip(given, 300)} is not a folder.", "Give one that is.", status=404)
    matched = rules.matching(line, place.real)
    rule, why_ask = _decide(path_access, matched, line, place.real, asked)
    level = levels.best() if rule.rights.sandbox else SandboxLevel.NONE
    path = _owners_path(rule.rights, level)
    in_shell = _runs_in_the_shell(matched)
    if in_shell and level is not SandboxLevel.NONE:
        path = [*environment.project_path(place.real, place.root.real), *path]
    if in_shell:
        script = rule.script + _ending(line, matched) if rule.script else line
        words = environment.in_the_shell(script, place.real, path)
    elif ending := _ending(line, matched):
        command = environment.directly(syntax.plain_words(harmless_endings.split(line).command), place.real, path)
        no_input = " </dev/null" if environment.would_search_its_input(command[0]) else ""
        words = environment.in_the_shell(syntax.join(command) + no_input + ending, place.real, path)
    else:
        words = environment.directly(syntax.plain_words(line), place.real, path)
    return Permit(
        caller=caller,
        line=line,
        workdir=place.real,
        project=checkpoints.project_of(place.real, place.root.real),
        root_id=place.root.id,
        words=tuple(words),
        in_shell=in_shell,
        path=tuple(path),
        rule=rule,
        level=level,
        folders=policy.OpenFolders.of(path_access),
        asked=asked,
        timeout=timeout,
        why_ask=why_ask,
    )


def _ending(line: str, rule: CachedRule | None) -> str:
    """Give the end of a line that its rule leaves out, with the system's own programs in it."""
    if rule is None or rule.allows_anywhere(ShellLine.read(line)):
        return ""
    return harmless_endings.split(line).ending


def _require_open_to_commands(place: CheckedPath, given: str) -> None:
    paths.require_writable(place, given)
    if not place.allows_commands:
        raise switches.closed_to_commands(f"Files in {clip(given, 300)} may be edited, but no command may run there.")


def _owners_path(rights: Rights, level: SandboxLevel) -> list[str]:
    """Give the owner's PATH. Once any line may run, a command with more rights gets no folder that clients write."""
    path = list(environment.owners_path())
    if workbench_settings().unlisted_commands == "refuse":
        return path
    if level is not SandboxLevel.NONE and not rights.are_extended:
        return path
    return policy.outside_projects(path)


def _decide(
    path_access: PathAccess, rule: CachedRule | None, line: str, workdir: str, asked: Rights
) -> tuple[CachedRule, str]:
    """Give the rule that a line would run under, and why the owner must be asked first. `rule` is its match."""
    mode = workbench_settings().unlisted_commands
    reasons = []
    if rule is None:
        if mode == "refuse" or "\0" in line or not line.strip():
            raise rules.refusal(path_access, line, workdir)
        rule = rules.UNLISTED
        if mode == "ask":
            reasons.append("No rule allows it.")
        elif levels.best() is not SandboxLevel.FULL:
            reasons.append("No rule allows it, and this machine has no sandbox that hides protected files.")
    if rule.ask:
        reasons.append("Its rule says to ask each time.")
    elif asking := rules.asking_about(line, workdir, rule):
        rule = replace(rule, ask=True)
        reasons.append(f"It may run `{clip(asking.line.text, 200)}`, whose rule says to ask each time.")
    wanted = _that_count_here(asked)
    if not rule.rights.covers(wanted):
        reasons.append(f"It asks {_in_words(wanted, rule.rights)}.")
        rule = replace(rule, rights=rule.rights.joined_with(wanted))
    return rule, " ".join(reasons)


def _that_count_here(asked: Rights) -> Rights:
    """Leave out the rights that this machine's sandbox would not have withheld."""
    if asked == USUAL or levels.best() is SandboxLevel.FULL:
        return asked
    if levels.best() is SandboxLevel.LANDLOCK:
        return replace(asked, read_protected=False)
    return USUAL


def _in_words(asked: Rights, held: Rights) -> str:
    if not asked.sandbox:
        return "to run with no sandbox"
    said = [each for each in asked.write_folders if each not in held.write_folders]
    said += [each for each in asked.read_folders if each not in (*held.read_folders, *held.write_folders)]
    if asked.read_protected and not held.read_protected:
        said.insert(0, "protected files")
    if asked.network and not held.network:
        said.insert(0, "the network")
    return f"for {clip(' and '.join(said), 500)}"


def asked_for(
    caller: Caller, workdir: str, *, network: bool, secrets: bool, folders: Sequence[str], no_sandbox: bool
) -> Rights:
    """Give the rights that a call's arguments ask for. It blocks."""
    further: dict[bool, list[str]] = {True: [], False: []}
    for given in folders:
        writes = not given.endswith(READ_ONLY)
        path = _further_folder(PathAccess(caller), given.removesuffix(READ_ONLY), workdir, writes=writes)
        further[writes] += filter(None, [path])
    return Rights(not no_sandbox, network, tuple(further[False]), tuple(further[True]), read_protected=secrets)


def _further_folder(path_access: PathAccess, given: str, workdir: str, *, writes: bool) -> str:
    """Give a folder's real path, which is what the owner is shown, or nothing if commands have it anyway."""
    start = path_access.locate(workdir or path_access.default_folder()).real
    path = os.path.join(start, os.path.expanduser(given.replace(mounts.HOME, "~", 1)))
    if not given.isprintable() or not os.path.exists(path):
        cause = f"folders names {clip(given, 300)!r}, which does not exist."
        raise BridgeError("not_found", cause, "Name a folder that does, such as the one above it.", status=404)
    real, own = os.path.realpath(path), policy.OpenFolders.of(path_access)
    if policy.inside_any(real, own.frozen if writes else own.shut) or real != encodable(real):
        cause = f"The owner has closed {clip(given, 300)} to commands, or it is the bridge's or Hermes's own."
        raise BridgeError("not_allowed", cause, "Go on without it, or ask the user.", status=403)
    return "" if policy.inside_any(real, own.writable if writes else own.readable) else real


def _runs_in_the_shell(rule: CachedRule | None) -> bool:
    """Tell whether the shell gets a line, and with it the project's own programs, which a client can replace.

    A rule of words allows the owner's program of that name. But where the same line would run with no rule at all, and
    with the same rights, it must find the same programs as it would in a pipe.
    """
    if rule is None or rule.script:
        return True
    return not rule.rights.are_extended and unlisted() == "sandbox"


def unlisted() -> str:
    """Say what becomes of a line that no rule matches on this machine: `refuse`, `ask` or `sandbox`."""
    mode = workbench_settings().unlisted_commands
    if mode == "sandbox" and levels.best() is not SandboxLevel.FULL:
        return "ask"
    return mode


def describe_tool() -> str:
    """Give the description of `exec_command`, which tells a model what it may type."""
    any_line = f"Run a {environment.shell_name()} command line in the owner's project folders."
    start = {
        "refuse": "Run an allowed command in the owner's project folders. One plain command: no ; && | > $ ~ or globs.",
        "ask": f"{any_line} Unless a rule allows it, the owner is asked. cd does not last.",
        "sandbox": f"{any_line} It is sandboxed; a new host or git push asks the owner. "
        "cd does not last. Give a server its own call and a timeout, not &.",
    }[unlisted()]
    return f"{start} Gives exit_code, or a session_id for write_stdin if it still runs after yield_time_ms."
