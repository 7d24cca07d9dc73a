"""The tools that pre-commit has installed for the owner's hooks.

Its store lists each by its full path. So a command sees the tools where they are, and gets its own copy of the list, to
which it can add. The rest of the store stays out of sight: it has patches of unstaged work from every repository.
"""

import glob
import os
import re

from tools.sandbox import mounts, policy

MAX_TOOLS = 100

_MAY_RUN_HOOKS = re.compile(r"\b(git|pre.commit|make|just|tox|nox)\b")


def store_for(line: str, project: str, changeable: list[str]) -> str | None:
    """Find the owner's store, if this line may need it. Showing it costs each command some milliseconds."""
    if not _MAY_RUN_HOOKS.search(line) or not os.path.exists(os.path.join(project, ".pre-commit-config.yaml")):
        return None
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    store = os.environ.get("PRE_COMMIT_HOME") or os.path.join(caches, "pre-commit")
    return next(filter(os.path.isdir, policy.resolved([store], changeable)), None)


def needed_in(store: str) -> list[str]:
    """List the store's list, and its newest tools."""
    tools = [path for path in glob.glob(f"{glob.escape(store)}/repo*") if os.path.isdir(path)]
    return [os.path.join(store, "db.db"), *sorted(tools, key=os.path.getmtime)[-MAX_TOOLS:]]


def copies_from(store: str) -> dict[str, str]:
    return {f"{mounts.HOME}/.cache/pre-commit/db.db": os.path.join(store, "db.db")}
