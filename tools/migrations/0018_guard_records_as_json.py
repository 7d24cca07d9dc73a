"""A killed server of 0.2 left a pickle for each command's git guard. Rewrite each as JSON, for the next start to check."""

import json
import logging
import os
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from django.apps.registry import Apps
from django.db import migrations

from hermesbridge.lib.files import write_atomically

logger = logging.getLogger(__name__)


class Fields(tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> "Fields":
        return super().__new__(cls, fields)


class Unpickler(pickle.Unpickler):
    """Reads the classes of that version as plain data, and calls nothing else."""

    def find_class(self, module: str, name: str) -> type:
        if name in ("Kept", "State"):
            return Fields
        if name in ("Guard", "Policy"):
            return SimpleNamespace
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a guard")


def as_json(file: Path) -> str:
    with file.open("rb") as opened:
        guard, client_name, process_id, ends_with_the_server = Unpickler(opened).load()
    before = {path: saved for path, saved in guard._before.items() if saved}
    record = {
        "client_name": client_name,
        "process_id": process_id,
        "ends_with_the_server": ends_with_the_server,
        "guard": {
            "policy": {name: getattr(guard._policy, name) for name in ("write", "deny_read", "deny_write")},
            "repositories": guard.repositories,
            "unlisted": sorted(guard._unlisted),
            "sealed": guard._sealed,
            "before": {path: [mode, data.decode("latin-1"), size] for path, (mode, data, size) in before.items()},
        },
    }
    return json.dumps(record)


def rewrite_guards(_apps: Apps, editor: Any) -> None:
    # The folder is found from the database, since a command that only looks migrates a copy of that elsewhere.
    sandbox = Path(editor.connection.settings_dict["NAME"]).parent / "sandbox"
    for file in list(sandbox.glob("guard-*")):
        if file.suffix:
            continue
        try:
            text = as_json(file)
        except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError) as error:
            logger.error("%s is damaged (%r). Look over the hooks and configuration of your repositories.", file, error)
            continue
        last_seen, rewritten = file.stat().st_mtime_ns, file.with_suffix(".json")
        write_atomically(rewritten, text.encode())
        os.utime(rewritten, ns=(last_seen, last_seen))
        file.unlink()


class Migration(migrations.Migration):
    dependencies = [("tools", "0017_rules_in_the_shells_grammar")]
    operations = [migrations.RunPython(rewrite_guards, migrations.RunPython.noop)]
