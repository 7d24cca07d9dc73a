import sys
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from hermesbridge import doctor, hermes
from hermesbridge.checks import data_folder as folder_checks
from hermesbridge.connect import setup
from hermesbridge.connect.setup import AccessLevel
from hermesbridge.connect.targets import TARGETS, Target
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import absolute
from hermesbridge.management import base
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder

_NEED_THE_RESTART = ("gateway", "confinement", "hermes_tools", "profile")
"""The checks that cannot pass until Hermes's gateway has read what `connect` wrote."""


class Command(BridgeCommand):
    help = "Approve a folder, choose what clients may do there, and connect Hermes and the installed clients."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", nargs="?", help="the folder to approve; by default the current one")
        parser.add_argument(
            "--access",
            choices=[level.value for level in AccessLevel],
            type=str.lower,
            help="edit adds patches, and work adds commands; by default work at first, and later as it is",
        )
        parser.add_argument(
            "--connect",
            action="append",
            choices=list(TARGETS),
            type=str.lower,
            metavar="TARGET",
            help="connect this program, and not all that are found; may be repeated",
        )
        parser.add_argument(
            "--yes",
            action="store_true",
            help="ask nothing, not even about a whole disk or home folder, and take each suggestion",
        )

    def handle(self, *args: Any, yes: bool = False, **options: Any) -> None:
        asking = not yes and sys.stdin is not None and sys.stdin.isatty()
        folder = self._choose_folder(options["path"], asking)
        if folder and not yes:
            base.ask_first(folder, self.say)
        level = AccessLevel(options["access"]) if options["access"] else None
        if folder and not level and (asking or yes):
            level = self._choose_level(asking)
        targets = self._choose_targets(options["connect"], asking)
        choices = setup.Choices(folder, level, targets, unconfined=asking and self._leaves_hermes_unconfined())
        self._show(choices, setup.preview(choices))
        if asking and not self._agrees("Go ahead?"):
            sys.exit("Nothing was changed.")
        outcome = setup.carry_out(choices)
        self._report(outcome)
        if outcome.problems:
            raise BridgeError("setup_incomplete", " ".join(outcome.problems), "Everything else was set up.")

    def _choose_folder(self, path: str | None, asking: bool) -> Path | None:
        if path == "":
            raise BridgeError("invalid_path", "The path is empty.", "Name a folder.")
        here = str(Path.cwd()) if path is None and setup.is_a_project(Path.cwd()) else ""
        if path is None and asking:
            # A folder that is dragged to a terminal comes in quotes.
            path = self._ask(f"Which folder may clients work in? [{here or 'none'}]").strip("\"'")
        chosen = path or here
        return absolute(chosen) if chosen else None

    def _choose_level(self, asking: bool) -> AccessLevel | None:
        suggested = AccessLevel.WORK if setup.is_first_time() else None
        if not asking:
            return suggested
        for level in AccessLevel:
            self.say(f"  {level}: {level.meaning}")
        while answer := self._ask(f"What may they do: read, edit or work? [{suggested or 'as it is'}]").lower():
            if answer in list(AccessLevel):
                return AccessLevel(answer)
        return suggested

    def _choose_targets(self, named: list[str] | None, asking: bool) -> list[Target]:
        if named:
            return [TARGETS[name] for name in dict.fromkeys(named)]
        chosen = []
        for target in filter(Target.is_installed, TARGETS.values()):
            if setup.was_shut_out(target):
                self.say(f"{target.title} is left out, since you revoked it. Add --connect {target.name} to let it in.")
            elif not asking or self._agrees(f"Connect {target.title}?"):
                chosen.append(target)
        return chosen

    def _leaves_hermes_unconfined(self) -> bool:
        if not (elsewhere := hermes.terminal_elsewhere()):
            return False
        self.say(f"Hermes has a {elsewhere} terminal. By default, tasks work in your folders, in the bridge's sandbox.")
        question = "Have them use that terminal instead, with all of Hermes's own tools and rights? [y/N]"
        return self._ask(question).lower() in ("y", "yes")

    def _show(self, choices: setup.Choices, expected: setup.SetupReport) -> None:
        no_folder = f"none; to approve one, run `{program.NAME} setup` in it"
        self.say(f"Folder:   {choices.folder or no_folder}")
        self.say(f"Access:   {choices.level or 'as it is; --access changes it'}")
        self.say(f"Programs: {', '.join(target.title for target in choices.targets) or 'none'}")
        self._list("This grants:", expected.opened or ["Nothing that clients do not have already."])
        self._list("This limits:", expected.shut)
        files = [str(draft.named) for plan in expected.plans for draft in plan.drafts.values() if draft.changes]
        self._list("This edits, with a backup of each:", files)
        self._list("Left out:", expected.problems)

    def _report(self, outcome: setup.SetupReport) -> None:
        self._list("Notes:", [note for plan in outcome.plans for note in plan.notes])
        findings = [*doctor.run("data_folder", folder_checks.modes), *doctor.examine()]
        if any(plan.target.name == "hermes" and plan.lines for plan in outcome.plans):
            findings = [each for each in findings if each.name.partition(":")[0] not in _NEED_THE_RESTART]
        troubles = doctor.lines(finding for finding in findings if finding.status != "ok")
        self._list("Checks, before any restart:", [*troubles, doctor.tally(findings)])
        to_do = [plan.target.restart for plan in outcome.plans if plan.lines or outcome.opened or outcome.shut]
        if data_folder.stop_marker().exists():
            to_do.insert(0, f"Run `{program.NAME} runserver`: the bridge was stopped, so no client starts it.")
        self._list("Next:", [*to_do, f"`{program.NAME} doctor` checks everything again."])
        if outcome.plans:
            self.say(f"\n`{program.NAME} rollback` shows how to undo the connections.")

    def _list(self, heading: str, lines: list[str]) -> None:
        for line in ["", heading, *(f"  {each}" for each in lines)] if lines else []:
            self.say(line)

    def _agrees(self, question: str) -> bool:
        while (answer := self._ask(f"{question} [Y/n]").lower()) not in ("", "y", "yes", "n", "no"):
            pass
        return not answer.startswith("n")

    def _ask(self, question: str) -> str:
        try:
            return input(f"{question} ").strip()
        except EOFError:
            sys.exit("\nNothing was changed.")
