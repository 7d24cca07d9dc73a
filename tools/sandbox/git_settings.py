"""Which of git's settings are known to run nothing, and a configuration without the others that a command added."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tools.git import config
from tools.git.config import GitSetting
from tools.sandbox.git_controls import SavedFile
from tools.sandbox.policy import Policy

_HARMLESS = re.compile(
    r"core\.(autocrlf|eol|safecrlf|whitespace|commentchar|abbrev|logallrefupdates)|init\.defaultbranch"
    r"|(user|author|committer)\.(name|email)|extensions\.(objectformat|refstorage|partialclone)"
    r"|user\.signingkey|gpg\.format"
    r"|branch\.\*\.(merge|rebase|description|[a-z]+-(merge-base|pr-[a-z-]+))|(color|advice)\.[a-z.*]+"
    r"|remote\.\*\.(fetch|push|tagopt|partialclonefilter|gh-resolved)|submodule\.active|submodule\.\*\.(branch|ignore)"
    r"|pull\.(rebase|ff)|push\.default|merge\.(ff|conflictstyle)|diff\.algorithm|lfs\.\*\.access"
)
_ADDRESS = re.compile(r"(remote|submodule)\.\*\.(url|pushurl)|branch\.\*\.(remote|pushremote)|remote\.pushdefault")
# A program's name or a path could be "1" or "true" too, so a plain value is harmless only in these places.
_SWITCH = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|ignorecase|precomposeunicode|symlinks|sparsecheckout(cone)?"
    r"|untrackedcache|quotepath|longpaths)|extensions\.(worktreeconfig|relativeworktrees)|(commit|tag)\.gpgsign"
    r"|(branch|fetch|gc|index|lfs|log|maintenance|pack|pull|push|rebase|rerere|status|submodule)\.[a-z.*]+"
    r"(?<!path)(?<!hook)"
    r"|remote\.\*\.(promisor|mirror|prune)"
)


class Edit(NamedTuple):
    """What a file held before a command wrote it, and afterwards."""

    before: SavedFile | None
    after: SavedFile


def is_harmless(setting: GitSetting, git_folder: str, policy: Policy) -> bool:
    name, value = setting.name, setting.value
    if name == "core.worktree":
        is_plain = re.fullmatch(r"[^\"\\#;~]+", value) and "/modules/" in git_folder
        return bool(is_plain) and policy.may_write(os.path.realpath(os.path.join(git_folder, value)))
    if _ADDRESS.fullmatch(name):
        # "NAME::", and "NAME://" unless git knows it, would start the program git-remote-NAME.
        starts_a_helper = re.search(r"::|://", re.sub(r"\A(https?|ssh|git|file)://", "", value))
        return bool(re.fullmatch(r"[\w/.~][^\"\\]*", value)) and not starts_a_helper
    if name.startswith("alias."):
        return bool(re.fullmatch(r"[a-z][a-z-]*", value))
    return bool(_HARMLESS.fullmatch(name) or (_SWITCH.fullmatch(name) and re.fullmatch(r"true|false|\d+", value)))


def without_planted(now: SavedFile, edits: list[Edit], may_stay: Callable[[GitSetting], bool]) -> SavedFile:
    """Give a configuration without the settings that these edits added, unless they may stay.

    What an edit removed to make way for such a setting comes back, and so does all of a file that it emptied.
    """
    planted: set[GitSetting] = set()
    lost: list[GitSetting] = []
    for edit in edits:
        earlier, later = _settings(edit.before), _settings(edit.after)
        added = {setting for setting in later if setting not in earlier and not may_stay(setting)}
        if added or not later:
            lost += [setting for setting in earlier if setting not in later and setting not in planted]
        planted |= added
    present = _settings(now)
    kept = [setting for setting in present if setting not in planted]
    if kept and len(kept) == len(present):
        return now
    first = edits[0].before
    if first and now == edits[-1].after and _meanings(_settings(first)) >= _meanings(kept):
        return first
    keys = {(setting.header, setting.name) for setting in kept}
    missing = [setting for setting in lost if (setting.header, setting.name) not in keys]
    data = config.with_added(config.without(now.data, planted), missing)
    return SavedFile(now.mode, data, len(data))


def _settings(file: SavedFile | None) -> dict[GitSetting, None]:
    return dict.fromkeys(config.settings(file.data if file else b""))


def _meanings(settings: Iterable[GitSetting]) -> set[tuple[str, str, str]]:
    return {(setting.header, setting.name, setting.value) for setting in settings}
