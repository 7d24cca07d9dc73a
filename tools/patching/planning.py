"""Checking every file of a patch, and working out its new bytes, before any is written."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import write_policy
from tools.access.view import CheckedPath, Confinement
from tools.fs import disk
from tools.fs.disk import Content, FileWrite
from tools.patching import diff_view, placing, rewriting
from tools.patching.edits import Action, Edit

MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_PATCHED_BYTES = 50 * 1024 * 1024
MAX_NEW_FOLDERS = 1000
_ADVICE = ("Update it instead, or delete it earlier in the same patch.", "Set overwrite to replace it, or use edit.")


@dataclass
class Plan:
    steps: list[FileWrite] = field(default_factory=list)
    files: list[dict[str, Any]] = field(default_factory=list)
    """What the client is told."""
    diffs: list[str] = field(default_factory=list)


def make(confinement: Confinement, edits: list[Edit], *, create_dirs: bool) -> Plan:
    draft, plan = _Draft(confinement), Plan()
    replaced_in: set[str] = set()
    for edit in edits:
        if edit.replacement:  # A file that is named twice, perhaps through a link, is edited once.
            if (real := confinement.locate(edit.path).real) in replaced_in:
                continue
            replaced_in.add(real)
        draft.take(edit, plan)
    plan.steps = [
        FileWrite(path, draft.before[path], now) for path, now in draft.now.items() if now != draft.before[path]
    ]
    if not plan.steps:
        if edits[0].replacement or edits[0].content is not None:
            raise BridgeError("no_change", "The new text is the same as the old.", "Nothing more is needed.")
        raise BridgeError(
            "no_change", "The patch changes nothing.", "Mark lines to remove with - and lines to add with +."
        )
    created = {step.path for step in plan.steps if step.after}
    new_folders: set[str] = set()
    for path in sorted(created):
        missing = disk.missing_folders(path)
        if clash := next((folder for folder in missing if folder in created), None):
            raise BridgeError("invalid_patch", f"The patch makes {clash} both a file and a folder.", "Rename one.")
        if missing and not create_dirs:
            raise BridgeError(
                "no_parent",
                f"The folder {missing[-1]} does not exist.",
                "Check the path, or call again with create_dirs true.",
                status=404,
            )
        new_folders.update(missing)
        if len(new_folders) > MAX_NEW_FOLDERS:
            raise BridgeError(
                "too_large", f"A patch may make {MAX_NEW_FOLDERS:,} folders.", "Send it in parts.", status=413
            )
    for folder in sorted(new_folders):
        write_policy.locate(confinement, folder)
    return plan


class _Draft:
    """The files as the patch has left them so far, since it may name one twice."""

    def __init__(self, confinement: Confinement) -> None:
        self.confinement = confinement
        self.before: dict[str, Content | None] = {}
        self.now: dict[str, Content | None] = {}
        self.handled_bytes = 0
        self.deadline = placing.deadline()

    def take(self, edit: Edit, plan: Plan) -> None:
        action, is_copy = edit.action, edit.action is Action.COPY
        place = self.confinement.locate(edit.path) if is_copy else write_policy.locate(self.confinement, edit.path)
        old = self._load(place, edit.path)
        if is_copy:
            old = self.before[place.real]  # As git means it.
        fills_it = edit.content is not None or [(h.stated, h.old) for h in edit.hunks] == [(0, [])]
        if action is Action.UPDATE and old is None and fills_it:
            action = Action.ADD
        if action is Action.ADD:
            self._require_free(place, edit.path, _ADVICE[edit.content is not None])
        elif old is None:
            raise self.confinement.failure(place, edit.path, FileNotFoundError())
        if action in (Action.DELETE, Action.MOVE) and write_policy.is_link(self.confinement, edit.path):
            raise BridgeError(
                "invalid_path",
                f"{clip(edit.path, 300)} is a link, which a patch cannot delete or move.",
                "Use a command.",
            )

        old = old or Content(b"", None)
        result = rewriting.rewrite(edit, old.data, self.deadline)
        self.handled_bytes += max(len(old.data), len(result.data))
        self._check_size(edit.path, len(result.data))
        new = replace(old, data=result.data).made_executable(edit.executable)
        target = place
        if action in (Action.MOVE, Action.COPY):
            target = write_policy.locate(self.confinement, edit.target)
            if target.real == place.real and not write_policy.is_link(self.confinement, edit.target):
                action = Action.UPDATE
            else:
                self._require_free(target, edit.target, _ADVICE[False])
        if action in (Action.DELETE, Action.MOVE):
            self.now[place.real] = None
        if action is not Action.DELETE:
            self.now[target.real] = new

        signs = [line.sign for _, hunk in result.placed for line in hunk.lines]
        entry = {"path": target.real, "action": action.value, "added": signs.count("+"), "removed": signs.count("-")}
        plan.files.append(entry if target.real == place.real else entry | {"from": place.real})
        names = None if action is Action.ADD else place.real, None if action is Action.DELETE else target.real
        plan.diffs.append(diff_view.file_diff(*names, result.placed))

    def _load(self, place: CheckedPath, given: str) -> Content | None:
        if place.real not in self.now:
            try:
                os.stat(place.root.real)  # A root whose disk is away must not be made anew.
                content = disk.load(place.real, MAX_FILE_BYTES)
            except OSError as error:
                raise self.confinement.failure(place, given, error) from None
            self._check_size(given, len(content.data) if content else 0)
            self.before[place.real] = self.now[place.real] = content
        return self.now[place.real]

    def _require_free(self, place: CheckedPath, given: str, advice: str) -> None:
        if given.endswith(("/", os.sep)):
            raise BridgeError("invalid_path", f"{clip(given, 300)} names a folder.", "Add the file's own name to it.")
        taken = self.now[place.real] is not None if place.real in self.now else os.path.lexists(place.real)
        if taken or write_policy.is_link(self.confinement, given):
            raise write_policy.already_there(given, advice)
        self._load(place, given)

    def _check_size(self, given: str, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise BridgeError("too_large", f"{clip(given, 300)} is over 10 MiB.", "Use a command for it.", status=413)
        if self.handled_bytes > MAX_PATCHED_BYTES:
            raise BridgeError("too_large", "The patch's files are over 50 MiB in all.", "Send it in parts.", status=413)
