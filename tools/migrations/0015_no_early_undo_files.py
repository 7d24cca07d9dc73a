"""Rewrite a journal that version 0.1 left, and remove its undo files and the columns that only it needed."""

import json
import os
import re
from pathlib import Path
from typing import Any

from django.db import migrations

from hermesbridge.lib.files import write_atomically


def rewrite_the_files(apps: Any, editor: Any) -> None:
    # The folder is found from the database, since a command that only looks migrates a copy of that elsewhere.
    undo = Path(editor.connection.settings_dict["NAME"]).parent / "undo"
    rewrite_journal(undo / "journal", apps.get_model("tools", "Change").objects)
    for file in list(undo.glob("*")):
        if re.fullmatch("[0-9a-f]{16}", file.name):
            file.unlink()


def rewrite_journal(file: Path, changes: Any) -> None:
    """Put an interrupted write into today's form, which names anchors. The old one has only the new digests."""
    try:
        old = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):  # One that was cut short is dropped by whoever finds it.
        return
    if "files" not in old:
        return
    items = [[-1, folder, os.path.dirname(folder), None, "folder"] for folder in old["folders"]]
    for number, (path, existed, written) in enumerate(old["files"]):
        items.append([number, path, os.path.dirname(path), "" if existed else None, written])
    anchors = {anchor: 0 for _, _, anchor, _, _ in items if anchor not in old["folders"]}
    # An undo counted once the change that it took back held its token.
    is_recorded_undo = changes.filter(undo_token=old["token"]).exists()
    needs_record = old["needs_record"] and not is_recorded_undo
    new = {"token": old["token"], "items": items, "anchors": anchors, "needs_record": needs_record}
    write_atomically(file, json.dumps(new).encode())


class Migration(migrations.Migration):
    dependencies = [("tools", "0014_early_changes_in_the_store")]
    operations = [
        migrations.RunPython(rewrite_the_files, migrations.RunPython.noop),
        migrations.RemoveField("change", "undo_token"),
        migrations.RemoveField("change", "folders"),
        migrations.RemoveField("change", "diff"),
    ]
