"""Finding a program that the bridge runs with no sandbox, and so must not take from a client's hands."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from hermesbridge import hooks


def find(name: str, more_folders: Iterable[Path] = ()) -> str | None:
    """On PATH or in these folders, but never where a client may have put it, as in a project's active venv.

    A root that holds the home folder does not count: it has the shell's start-up files, and perhaps the only copy.
    """
    home = Path.home().resolve()
    unsafe = [folder for given in hooks.writable_folders for folder in given() if not home.is_relative_to(folder)]
    for folder in filter(os.path.isabs, [*os.get_exec_path(), *map(str, more_folders)]):
        found = shutil.which(os.path.join(folder, f"{name}.exe" if os.name == "nt" else name))
        forms = (folder, os.path.realpath(folder), os.path.realpath(found)) if found else ()
        if found and not any(Path(form).is_relative_to(root) for form in forms for root in unsafe):
            return found
    return None
