"""Name the project of each change that version 0.1 recorded, so that it is shown and can be searched."""

import os
from typing import Any

from django.db import migrations


def name_projects(apps: Any, _editor: Any) -> None:
    roots = list(apps.get_model("tools", "Root").objects.values_list("resolved", flat=True))
    changes = apps.get_model("tools", "Change").objects
    for pk, files in list(changes.filter(project="").values_list("pk", "files")):
        projects: dict[str, None] = {}
        for folder in (os.path.dirname(file["path"]) for file in files):
            holders = (root for root in roots if (folder + os.sep).startswith(root.rstrip(os.sep) + os.sep))
            projects[max(holders, key=len, default=folder)] = None
        changes.filter(pk=pk).update(project=", ".join(projects)[:1000])


class Migration(migrations.Migration):
    dependencies = [("tools", "0007_git_folders_of_changes")]

    operations = [migrations.RunPython(name_projects, migrations.RunPython.noop)]
