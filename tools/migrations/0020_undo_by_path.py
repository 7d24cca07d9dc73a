import os

from django.apps.registry import Apps
from django.db import migrations, models


def note_what_undos_took(apps: Apps, _editor: object) -> None:
    """An earlier undo took back every path of its changes. A whole `.git` counts as one."""
    changes, dot_git = apps.get_model("tools", "Change").objects, f"{os.sep}.git{os.sep}"
    for pk in list(changes.filter(cause="undo").values_list("pk", flat=True)):
        undo, taken = changes.get(pk=pk), dict[str, list[int]]()
        for undone in undo.undid:
            steps = changes.filter(pk=undone).values_list("steps", flat=True).first() or undo.steps
            parts = ((step[1] + os.sep).partition(dot_git) for step in steps)
            for unit in sorted({(above + found)[:-1] for above, found, _ in parts}):
                taken.setdefault(unit, []).append(undone)
        changes.filter(pk=pk).update(took_back=taken)


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0019_who_wrote"),
    ]

    operations = [
        migrations.AddField(
            model_name="change",
            name="took_back",
            field=models.JSONField(
                default=dict, help_text="For an undo, each path with the changes that it took it from."
            ),
        ),
        migrations.AddField(
            model_name="change",
            name="undone_paths",
            field=models.JSONField(default=list, help_text="If only some of its paths are undone, those."),
        ),
        migrations.RunPython(note_what_undos_took, migrations.RunPython.noop),
    ]
