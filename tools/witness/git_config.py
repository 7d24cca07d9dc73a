"""The configuration of the owner's repositories is sealed, yet everyday work with git changes it.

For tracking, renaming a branch and adding a remote, the witness saves it in git's place, so the seal never comes off.
"""

import os
import re
from collections.abc import Iterable

from tools.access import added_remotes
from tools.fs import disk, safe_open
from tools.git import config, repository
from tools.git.config import GitSetting

_NAME = r"\w[\w./+@-]*"
_ADDRESS = r"(?!.*::)((https?|ssh|git|file)://|(?!.*://))[\w/.~][\w./+@~:%=, -]*"
_OF_A_BRANCH = {
    "branch.*.remote": r"\w[\w.-]*|\.",
    "branch.*.merge": r'refs/[^\s"\\#;]+|"refs/[^\s"\\]+"',
    "branch.*.rebase": "true|false|merges",
    "branch.*.description": r'[^"\\]*',
    "branch.*.vscode-merge-base": _NAME,
}
"""These may come and go, with these values."""
_OF_A_NEW_REMOTE = {
    "remote.*.url": _ADDRESS,
    "remote.*.fetch": rf"\+?refs/heads/[\w./*+@-]+:refs/remotes/{_NAME}\*?",
    "remote.*.tagopt": "--(no-)?tags",
    "submodule.*.url": _ADDRESS,
    "submodule.*.active": "true",
}
"""These may be added. A remote of the owner's keeps its address, or their next push could go elsewhere."""


def is_being_saved(source: str, target: str) -> bool:
    """Tell whether a rename is the last step of git's saving a repository's configuration."""
    folder, name = os.path.split(target)
    return name == "config" and source == f"{target}.lock" and repository.is_git_folder(folder)


def to_save(lock: str, path: str) -> bytes | None:
    """Give the new content, if it may be saved."""
    before, after = (safe_open.read_start(each, config.MAX_BYTES) for each in (path, lock))
    if not after or max(len(before), len(after)) >= config.MAX_BYTES:
        return None
    folder, earlier, later = os.path.dirname(path), list(config.settings(before)), list(config.settings(after))
    unseen = {_remote_of(each) for each in _addresses(earlier) if added_remotes.is_unseen(folder, each.value)}
    if not (_changes_only_new_remotes(earlier, later, unseen) and _tracks_only_seen_remotes(earlier, later, unseen)):
        return None
    added = {each.value for each in _addresses(later)} - {each.value for each in _addresses(earlier)}
    return after if all(added_remotes.note_added(folder, address) for address in added) else None


def _changes_only_new_remotes(earlier: list[GitSetting], later: list[GitSetting], unseen: set[str]) -> bool:
    """One that a command has added can be corrected or removed, for as long as nothing else names it."""
    loose = {f'[remote "{name}"]' for name in unseen - {setting.value for setting in earlier}}
    fixed = [
        setting
        for setting in earlier
        if not _fits(setting, _OF_A_BRANCH) and not (setting.header in loose and _fits(setting, _OF_A_NEW_REMOTE))
    ]
    present = {(_section_of(setting), setting.name) for setting in fixed}

    def is_free(setting: GitSetting) -> bool:
        is_new = (_section_of(setting), setting.name) not in present
        return _fits(setting, _OF_A_BRANCH) or (is_new and _fits(setting, _OF_A_NEW_REMOTE))

    return _meanings(setting for setting in later if not is_free(setting)) == _meanings(fixed)


def _tracks_only_seen_remotes(earlier: list[GitSetting], later: list[GitSetting], unseen: set[str]) -> bool:
    def tracked(settings: list[GitSetting]) -> set[str]:
        return {setting.value for setting in settings if setting.name == "branch.*.remote"}

    seen = {_remote_of(setting) for setting in _addresses(earlier)} - unseen
    return tracked(later) <= {".", *tracked(earlier), *seen}


def save(lock: str, path: str, data: bytes) -> int:
    """Write in place, which keeps the seals on the file, and without emptying it, since the owner's git may read it."""
    with safe_open.open_file(path) as file, open(f"/proc/self/fd/{file.fileno()}", "r+b", buffering=0) as writing:
        size = os.fstat(file.fileno()).st_size
        writing.write(data.ljust(size, b"\n"))
        writing.truncate(len(data))
    disk.remove(lock)
    return 0


def _addresses(settings: list[GitSetting]) -> list[GitSetting]:
    return [setting for setting in settings if setting.name == "remote.*.url"]


def _remote_of(setting: GitSetting) -> str:
    return setting.header.split('"')[1]


def _fits(setting: GitSetting, values: dict[str, str]) -> bool:
    return setting.name in values and bool(re.fullmatch(values[setting.name], setting.value))


def _section_of(setting: GitSetting) -> str:
    """Git reads `[Remote "origin"]` as `[remote "origin"]`, so neither may pass for a new remote beside the other."""
    return setting.header.lower()


def _meanings(settings: Iterable[GitSetting]) -> list[tuple[str, str, str]]:
    return [(each.header, each.name, each.value if each.name else each.line) for each in settings]
